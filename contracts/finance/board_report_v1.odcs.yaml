apiVersion: v3.2.0
kind: DataContract
id: finance.board_report
name: Board report
version: 1.0.0
status: active
domain: finance
team: {name: finance}
support:
  - {channel: "#finance", tool: slack, url: "https://chat.example.com/finance"}
description:
  purpose: The headline figures that the board is given.
  limitations: Today's figures only. It keeps its last sound version while an input is provisional.
schema:
  - name: board_report
    dataGranularityDescription: One row, for the whole company.
    properties:
      - name: mrr_cents
        description: Monthly recurring revenue.
        logicalType: integer
        required: true
        customProperties: [{property: currency, value: USD}, {property: unit, value: cents}]
      - name: customers
        description: How many customers have signed up.
        logicalType: integer
        required: true
      - name: paying_percent
        description: The share of them that pay.
        logicalType: number
        logicalTypeOptions: {minimum: 0, maximum: 100}
        required: true
      - name: active_percent
        description: The share of them that ran a workflow in the last 30 days.
        logicalType: number
        logicalTypeOptions: {minimum: 0, maximum: 100}
        required: true
    quality:
      - {metric: rowCount, mustBe: 1}
slaProperties:
  - {property: latency, value: 1, unit: d}
  - {property: correctness, value: 0.1, unit: percent, element: board_report.mrr_cents}
  - {property: availability, value: 99.5, unit: percent}
customProperties:
  - {property: exampleQuery, value: select * from finance.board_report_v1}
