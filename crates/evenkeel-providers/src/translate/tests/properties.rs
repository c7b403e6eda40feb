//! What is written from the neutral form reads back the same, in every API.

use proptest::prelude::*;

use super::super::request::{
    Arguments, Call, Media, MediaSource, Name, Part, Request, Role, ToolResult, setting,
};
use super::*;
use crate::json::text::Text;

const WORDS: &str = "[a-z][a-z \"\\\\\n/日🙂]{0,12}";

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 64, ..evenkeel_testkit::seeded() })]

    #[test]
    fn a_request_survives_each_api(
        turns in prop::collection::vec((WORDS, WORDS, 0..3_usize, any::<bool>()), 1..4),
        cap in 16..8000_u64,
        temperature in 0.0..1.0_f64,
    ) {
        let mut neutral = Request { cap: Some(cap), temperature: setting("temperature", temperature), ..Request::default() };
        neutral.system.push(Text::plain(&turns[0].1));
        neutral.say(Role::User, vec![Part::Text(Text::plain("hi"))]);
        let mut ids = (1..).map(|number| format!("call_{number}"));
        for (said, heard, calls, has_image) in &turns {
            let (mut assistant, mut user) = (vec![Part::Text(Text::plain(said))], Vec::new());
            for id in ids.by_ref().take(*calls) {
                let tool = Name { namespace: None, name: "weather".into() };
                assistant.push(Part::Call(Box::new(Call { id: id.clone().into(), tool, arguments: Arguments::Object(r#"{"a":"\""}"#) })));
                user.push(Part::Result(Box::new(ToolResult::new(id.into(), vec![Part::Text(Text::plain(heard))]))));
            }
            user.push(Part::Text(Text::plain(heard)));
            let source = MediaSource::Base64 { mime: "image/png".into(), data: Text::plain("+/8=") };
            user.extend(has_image.then_some(Media { is_pdf: false, source, filename: None }.into_part()));
            neutral.say(Role::Assistant, assistant);
            neutral.say(Role::User, user);
        }
        for api in APIS {
            let (model, omissions) = (Model::of(api, target(api).model), &mut Omissions::new(&[]));
            let mut before = neutral.clone();
            history::prepare(&mut before, &model, &[], omissions).unwrap();
            let body = api.text().unwrap().write_request(&before, "m", &model, omissions).unwrap().finish();
            let document = Document::parse(body.as_bytes()).unwrap();
            let mut after = api.text().unwrap().read_request(document.root(), omissions).unwrap();
            history::prepare(&mut after, &model, &[], omissions).unwrap();
            after.options = before.options;
            after.echo = before.echo.clone();
            prop_assert_eq!(after, before);
        }
    }

    #[test]
    fn a_stream_survives_each_api(pieces in prop::collection::vec(WORDS, 1..5), input in 1..999_u64, is_capped: bool) {
        let arguments = json!({"a": pieces[0]}).to_string();
        let mut events: Vec<_> = pieces.iter().map(|piece| chat_delta(json!({"content": piece}), None)).collect();
        let call = json!({"index": 0, "id": "a", "function": {"name": "f", "arguments": arguments}});
        let finish = if is_capped { "length" } else { "tool_calls" };
        events.push(chat_delta(json!({"tool_calls": [call]}), Some(finish)));
        events.push(json!({"usage": {"prompt_tokens": input, "completion_tokens": 7}}));
        for api in [Responses, Messages, Gemini] {
            let there = data(&stream(context(api, Chat), &events).0);
            let asked = hello_with(Chat, json!({"stream_options": {"include_usage": true}}));
            let back = data(&stream(translate(Chat, &asked, target(api)).unwrap().context, &there).0);
            let all = |at: &str| back.iter().filter_map(|chunk| chunk.pointer(&format!("/choices/0/{at}"))?.as_str()).collect::<String>();
            prop_assert_eq!(all("delta/content"), pieces.concat());
            prop_assert_eq!(&all("delta/tool_calls/0/function/arguments"), &arguments);
            prop_assert_eq!(all("finish_reason"), finish);
            prop_assert_eq!(&back.last().unwrap()["usage"]["total_tokens"], &json!(input + 7));
        }
    }
}
