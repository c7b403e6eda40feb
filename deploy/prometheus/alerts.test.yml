# promtool test rules alerts.test.yml
# Each case has a series that must fire the alert beside a near miss that must not.
rule_files: [alerts.yml]

tests:
  - name: a gateway that is down, and not one that restarts
    interval: 1m
    input_series:
      - {series: 'up{job="evenkeel",instance="a:8080"}', values: 1 0 0 0 0}
      - {series: 'up{job="evenkeel",instance="b:8080"}', values: 1 0 1 0 0}
    alert_rule_test:
      - alertname: EvenkeelDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: evenkeel, instance: "a:8080"}
            exp_annotations: {summary: "Prometheus cannot scrape a:8080."}

  - name: no gateway at all
    alert_rule_test:
      - alertname: EvenkeelDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: evenkeel}
            exp_annotations: {summary: Prometheus cannot scrape any gateway.}

  - name: the provider's failures, and not the caller's or an idle route's
    interval: 1m
    input_series:
      - {series: 'evenkeel_requests_total{route="a",outcome="answered"}', values: 0+90x20}
      - {series: 'evenkeel_requests_total{route="a",outcome="overloaded"}', values: 0+10x20}
      - {series: 'evenkeel_requests_total{route="b",outcome="answered"}', values: 0+46x20}
      - {series: 'evenkeel_requests_total{route="b",outcome="invalid_request"}', values: 0+25x20}
      - {series: 'evenkeel_requests_total{route="b",outcome="budget_exceeded"}', values: 0+25x20}
      - {series: 'evenkeel_requests_total{route="b",outcome="timeout"}', values: 0+4x20}
      - {series: 'evenkeel_requests_total{route="c",outcome="timeout"}', values: 7x20}
    alert_rule_test:
      - {alertname: EvenkeelRequestsFailing, eval_time: 4m}
      - alertname: EvenkeelRequestsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, route: a}
            exp_annotations: {summary: 10% of requests on route "a" fail.}

  - name: most callers give up, and not a few
    interval: 1m
    input_series:
      - {series: 'evenkeel_requests_total{route="a",outcome="answered"}', values: 0+20x20}
      - {series: 'evenkeel_requests_total{route="a",outcome="cancelled"}', values: 0+80x20}
      - {series: 'evenkeel_requests_total{route="b",outcome="answered"}', values: 0+90x20}
      - {series: 'evenkeel_requests_total{route="b",outcome="cancelled"}', values: 0+10x20}
    alert_rule_test:
      - alertname: EvenkeelCallersGivingUp
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, route: a}
            exp_annotations: {summary: 80% of callers on route "a" give up before they have an answer.}

  - name: a spend limit that is used up, until it is raised
    interval: 1m
    input_series:
      - {series: evenkeel_spend_limit_used_up, values: 0 1 1 1 0}
    alert_rule_test:
      - alertname: EvenkeelSpendLimitUsedUp
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The spend limit is used up, so calls are refused."}
      - {alertname: EvenkeelSpendLimitUsedUp, eval_time: 4m}

  - name: a deployment that stalls and then fails, and not a blip
    interval: 1m
    input_series:
      - {series: 'evenkeel_deployment_state{deployment="a",state="stalled"}', values: 0 1 1 0}
      - {series: 'evenkeel_deployment_state{deployment="a",state="down"}', values: 0 0 0 1}
      - {series: 'evenkeel_deployment_state{deployment="b",state="down"}', values: 0 1 0 1}
    alert_rule_test:
      - alertname: EvenkeelDeploymentOut
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, deployment: a}
            exp_annotations: {summary: "a is down, stalled or slow."}

  - name: a lasting line for a learned limit, and not one burst
    interval: 1m
    input_series:
      - {series: 'evenkeel_queued{deployment="a",waiting_for="limit"}', values: 12x20}
      - {series: 'evenkeel_queued{deployment="b",waiting_for="limit"}', values: 0x14 300x6}
    alert_rule_test:
      - alertname: EvenkeelLimited
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, deployment: a}
            exp_annotations: {summary: Calls keep waiting because a cannot take more at once.}

  - name: a revoked key, and not one caller's
    interval: 1m
    input_series:
      - {series: 'evenkeel_attempts_total{deployment="a",outcome="auth"}', values: 0+10x20}
      - {series: 'evenkeel_attempts_total{deployment="b",outcome="auth"}', values: 0+10x20}
      - {series: 'evenkeel_attempts_total{deployment="b",outcome="answered"}', values: 0+90x20}
    alert_rule_test:
      - alertname: EvenkeelKeyRefused
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, deployment: a}
            exp_annotations: {summary: a refuses the key of most calls.}

  - name: a breaker that is open between probes, and not one that opened once
    interval: 15s
    input_series:
      - {series: 'evenkeel_breakers{deployment="a",state="open"}', values: 1x7 0 1x7 0 1x7}
      - {series: 'evenkeel_breakers{deployment="b",state="open"}', values: 1x3 0x21}
      - {series: 'evenkeel_breakers{deployment="b",state="half_open"}', values: 0x3 1x21}
      - {series: 'evenkeel_breakers{deployment="unused-model",state="open"}', values: 1x25}
      - {series: 'evenkeel_deployment_state{deployment="unused-model",state="healthy"}', values: 1x25}
      - {series: 'evenkeel_deployment_state{deployment="a",state="healthy"}', values: 0x25}
    alert_rule_test:
      - alertname: EvenkeelBreakerOpen
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, deployment: a}
            exp_annotations: {summary: A breaker of a keeps opening.}

  - name: parking, at once and until it has ended
    interval: 1m
    input_series:
      - {series: 'evenkeel_breakers{deployment="a",state="parked"}', values: 0 1 1 0x10}
      - {series: 'evenkeel_breakers{deployment="b",state="parked"}', values: 0x13}
    alert_rule_test:
      - alertname: EvenkeelOutOfCredit
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, deployment: a}
            exp_annotations: {summary: "a is parked, since its credit or quota is spent."}
      - {alertname: EvenkeelOutOfCredit, eval_time: 9m}

  - name: retries, over all replicas
    interval: 1m
    input_series:
      - {series: 'evenkeel_requests_total{route="a",instance="1",outcome="answered"}', values: 0+50x30}
      - {series: 'evenkeel_requests_total{route="a",instance="2",outcome="answered"}', values: 0+50x30}
      - {series: 'evenkeel_retried_requests_total{route="a",instance="1"}', values: 0+25x30}
      - {series: 'evenkeel_requests_total{route="b",outcome="answered"}', values: 0+100x30}
      - {series: 'evenkeel_retried_requests_total{route="b"}', values: 0+15x30}
    alert_rule_test:
      - alertname: EvenkeelManyRetries
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, route: a}
            exp_annotations: {summary: 25% of requests on route "a" take more than one attempt.}

  - name: a fifth of calls wait long, and not a twentieth
    interval: 1m
    input_series:
      - {series: 'evenkeel_queue_wait_seconds_bucket{deployment="a",le="8.0"}', values: 0+80x20}
      - {series: 'evenkeel_queue_wait_seconds_bucket{deployment="a",le="15.0"}', values: 0+100x20}
      - {series: 'evenkeel_queue_wait_seconds_bucket{deployment="a",le="+Inf"}', values: 0+100x20}
      - {series: 'evenkeel_queue_wait_seconds_bucket{deployment="b",le="8.0"}', values: 0+95x20}
      - {series: 'evenkeel_queue_wait_seconds_bucket{deployment="b",le="15.0"}', values: 0+100x20}
      - {series: 'evenkeel_queue_wait_seconds_bucket{deployment="b",le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - alertname: EvenkeelLongQueue
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, deployment: a}
            exp_annotations: {summary: One call in ten waits more than 8 s for a permit or quota at a.}

  - name: waste that is large both in dollars and as a share
    interval: 1m
    input_series:
      - {series: 'evenkeel_spend_total{deployment="a",outcome="wasted"}', values: 0+0.25x70}
      - {series: 'evenkeel_spend_total{deployment="a",outcome="used"}', values: 0+1x70}
      - {series: 'evenkeel_spend_total{deployment="busy",outcome="wasted"}', values: 0+0.25x70}
      - {series: 'evenkeel_spend_total{deployment="busy",outcome="used"}', values: 0+10x70}
      - {series: 'evenkeel_spend_total{deployment="tiny",outcome="wasted"}', values: 0+0.01x70}
    alert_rule_test:
      - alertname: EvenkeelMoneyWasted
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, deployment: a}
            exp_annotations: {summary: $15.00 in the last hour bought no answer from a.}

  - name: the spend limit, until the period rolls over
    interval: 1m
    input_series:
      - {series: evenkeel_spend_limit_dollars, values: 200x6}
      - {series: evenkeel_period_spend_dollars, values: 170 175 185 190 199 0}
    alert_rule_test:
      - {alertname: EvenkeelSpendLimitNear, eval_time: 1m}
      - alertname: EvenkeelSpendLimitNear
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 95% of this period's spend limit is used.}
      - {alertname: EvenkeelSpendLimitNear, eval_time: 5m}

  - name: a client at four fifths of its limit, and not one just below
    interval: 1m
    input_series:
      - {series: 'evenkeel_client_spend_limit_dollars{client="a"}', values: 10x5}
      - {series: 'evenkeel_client_period_spend_dollars{client="a"}', values: 8x5}
      - {series: 'evenkeel_client_spend_limit_dollars{client="b"}', values: 100x5}
      - {series: 'evenkeel_client_period_spend_dollars{client="b"}', values: 79x5}
    alert_rule_test:
      - alertname: EvenkeelClientSpendLimitNear
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, client: a}
            exp_annotations: {summary: a has used 80% of this period's spend limit.}

  - name: a replica that has lost its fleet, and not one that reconnects
    interval: 1m
    input_series:
      - {series: 'evenkeel_fleet_connected{instance="a"}', values: 1 0x5}
      - {series: 'evenkeel_fleet_connected{instance="b"}', values: 1 1 1 0 0 1}
    alert_rule_test:
      - alertname: EvenkeelFleetDisconnected
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a cannot use the fleet's Redis, and keeps to its share of each limit."}

  - name: a hold that was forgotten, and not a short one
    interval: 1m
    input_series:
      - {series: 'evenkeel_held{deployment="a"}', values: 1x250}
      - {series: 'evenkeel_held{deployment="b"}', values: 0x200 1x50}
    alert_rule_test:
      - alertname: EvenkeelStillHeld
        eval_time: 245m
        exp_alerts:
          - exp_labels: {severity: warning, deployment: a}
            exp_annotations: {summary: a has been held out of service for four hours.}
