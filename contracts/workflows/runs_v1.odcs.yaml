apiVersion: v3.2.0
kind: DataContract
id: workflows.runs
name: Workflow runs
version: 1.0.0
status: active
domain: workflows
team: {name: workflows}
support:
  - {channel: "#workflows", tool: slack, url: "https://chat.example.com/workflows"}
description:
  purpose: Each time that a customer's workflow ran, which is our measure of use.
  usage: To reach a customer, join legacy_account_id to identity.customer_keys_v1.
  limitations: Covers the last 30 days. About 2% of accounts predate the CRM and map to nobody.
schema:
  - name: runs
    dataGranularityDescription: One row per finished run.
    properties:
      - name: run_id
        description: The engine's number for the run.
        logicalType: integer
        primaryKey: true
      - name: legacy_account_id
        description: Whose workflow it was, by the number from before the CRM.
        logicalType: integer
        required: true
      - name: outcome
        description: How the run ended.
        logicalType: string
        required: true
        enum: [{value: SUCCEEDED}, {value: FAILED}, {value: TIMED_OUT}]
      - name: duration_ms
        description: How long the run took.
        logicalType: integer
        logicalTypeOptions: {minimum: 0}
        required: true
        customProperties: [{property: unit, value: ms}]
      - name: finished_at
        description: When the run ended.
        logicalType: timestamp
        required: true
    quality:
      - {metric: rowCount, mustBeGreaterThan: 1000, description: Fewer means that the export broke off.}
slaProperties:
  - {property: latency, value: 6, unit: h, element: runs.finished_at}
  - {property: correctness, value: 0.1, unit: percent}
  - {property: availability, value: 99.5, unit: percent}
  - {property: retention, value: 90, unit: d}
customProperties:
  - property: exampleQuery
    value: select outcome, count(*) as runs from workflows.runs_v1 group by outcome
