//! What a browser asks for when it is given the gateway's address.

use crate::process::Gateway;
use crate::provider::{ANSWER, Provider};

#[tokio::test]
async fn a_browser_gets_the_status_page_and_its_icon_and_neither_is_a_request() {
    let provider = Provider::start(&[ANSWER]).await;
    let gateway = Gateway::start(&provider.deployment("main"), &[]).await;
    let requests = async || {
        let metrics = gateway.get("/metrics", &[]).await.body;
        let series = metrics.lines().filter(|line| line.starts_with("evenkeel_requests_total"));
        series.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum::<f64>()
    };

    let root = gateway.get("/", &[("accept", "text/html,*/*;q=0.8")]).await;
    assert_eq!((root.status, root.header("location")), (307, "_evenkeel/"));
    let icon = gateway.get("/favicon.ico", &[]).await;
    assert!(icon.status == 200 && icon.header("content-type").starts_with("image/svg+xml"), "{icon:?}");
    assert_eq!((requests().await, provider.calls().len()), (0.0, 0));

    // Any other client reaches the provider's root.
    gateway.get("/", &[("accept", "*/*")]).await;
    assert_eq!((requests().await, provider.calls().len()), (1.0, 1));
}
