# `critical` means that callers are hurt now, and `warning` that they are being shielded or soon will not be.
# The rules add up all the replicas of a job. alerts.test.yml tests them.
groups:
  - name: evenkeel
    rules:
      - alert: EvenkeelDown
        expr: up{job="evenkeel"} == 0 or absent(up{job="evenkeel"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot scrape {{ or $labels.instance \"any gateway\" }}."

      # Leaves out the kinds that one caller can cause by itself, hang-ups, and refusals for money, which have their own alerts.
      - alert: EvenkeelRequestsFailing
        expr: |
          sum by (job, route) (rate(evenkeel_requests_total{outcome!~"answered|cancelled|invalid_request|context_length|request_too_large|content_filtered|model_not_found|auth|budget_exceeded"}[5m]))
            / sum by (job, route) (rate(evenkeel_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests on route \"{{ $labels.route }}\" fail."

      # Some callers always hang up, as when a reader stops a stream.
      - alert: EvenkeelCallersGivingUp
        expr: |
          sum by (job, route) (rate(evenkeel_requests_total{outcome="cancelled"}[5m]))
            / sum by (job, route) (rate(evenkeel_requests_total[5m])) > 0.25
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of callers on route \"{{ $labels.route }}\" give up before they have an answer."

      - alert: EvenkeelSpendLimitUsedUp
        expr: max by (job) (evenkeel_spend_limit_used_up) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The spend limit is used up, so calls are refused."

      # One alert for all four, since a deployment can move between them during one incident.
      - alert: EvenkeelDeploymentOut
        expr: max by (job, deployment) (evenkeel_deployment_state{state=~"down|stalled|silent|slow"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.deployment }} is down, stalled or slow."

      - alert: EvenkeelLimited
        expr: max by (job, deployment) (max_over_time(evenkeel_queued{waiting_for="limit"}[1m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Calls keep waiting because {{ $labels.deployment }} cannot take more at once."

      - alert: EvenkeelKeyRefused
        expr: |
          sum by (job, deployment) (rate(evenkeel_attempts_total{outcome="auth"}[5m]))
            / sum by (job, deployment) (rate(evenkeel_attempts_total[5m])) > 0.5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.deployment }} refuses the key of most calls."

      # A breaker may be half open for a moment at each probe. It never closes once its model is no longer called.
      - alert: EvenkeelBreakerOpen
        expr: |
          max by (job, deployment) (
            max_over_time(evenkeel_breakers{state="open"}[1m])
              unless ignoring (state) evenkeel_deployment_state{state=~"healthy|idle"} == 1
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A breaker of {{ $labels.deployment }} keeps opening."

      - alert: EvenkeelOutOfCredit
        expr: max by (job, deployment) (max_over_time(evenkeel_breakers{state="parked"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.deployment }} is parked, since its credit or quota is spent."

      - alert: EvenkeelManyRetries
        expr: |
          sum by (job, route) (rate(evenkeel_retried_requests_total[10m]))
            / sum by (job, route) (rate(evenkeel_requests_total[10m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests on route \"{{ $labels.route }}\" take more than one attempt."

      - alert: EvenkeelLongQueue
        expr: |
          histogram_quantile(0.9, sum by (job, deployment, le) (rate(evenkeel_queue_wait_seconds_bucket[5m]))) > 8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One call in ten waits more than 8 s for a permit or quota at {{ $labels.deployment }}."

      - alert: EvenkeelMoneyWasted
        expr: |
          sum by (job, deployment) (increase(evenkeel_spend_total{outcome="wasted"}[1h])) > 1
            and sum by (job, deployment) (increase(evenkeel_spend_total{outcome="wasted"}[1h]))
              > 0.1 * sum by (job, deployment) (increase(evenkeel_spend_total[1h]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "${{ $value | printf \"%.2f\" }} in the last hour bought no answer from {{ $labels.deployment }}."

      - alert: EvenkeelSpendLimitNear
        expr: max by (job) (evenkeel_period_spend_dollars / evenkeel_spend_limit_dollars) > 0.9
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of this period's spend limit is used."

      - alert: EvenkeelClientSpendLimitNear
        expr: max by (job, client) (evenkeel_client_period_spend_dollars / evenkeel_client_spend_limit_dollars) >= 0.8
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.client }} has used {{ $value | humanizePercentage }} of this period's spend limit."

      - alert: EvenkeelFleetDisconnected
        expr: evenkeel_fleet_connected == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use the fleet's Redis, and keeps to its share of each limit."

      - alert: EvenkeelStillHeld
        expr: max by (job, deployment) (evenkeel_held) == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.deployment }} has been held out of service for four hours."
