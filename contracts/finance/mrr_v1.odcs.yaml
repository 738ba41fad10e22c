apiVersion: v3.2.0
kind: DataContract
id: finance.mrr
name: Monthly recurring revenue
version: 1.0.0
status: active
domain: finance
team: {name: finance}
support:
  - {channel: "#finance", tool: slack, url: "https://chat.example.com/finance"}
description:
  purpose: Monthly recurring revenue today, by plan.
  usage: Sum mrr_cents for the company's figure.
  limitations: At list price, and counts overdue subscriptions. It is not recognised revenue.
schema:
  - name: mrr
    dataGranularityDescription: One row per plan that anyone pays for.
    properties:
      - name: plan
        description: The price plan.
        logicalType: string
        primaryKey: true
      - name: subscriptions
        description: How many subscriptions are active or past due.
        logicalType: integer
        required: true
      - name: mrr_cents
        businessName: Monthly recurring revenue
        synonyms: [{synonym: MRR}]
        description: What the active and overdue subscriptions are worth a month.
        logicalType: integer
        logicalTypeOptions: {minimum: 0}
        required: true
        customProperties: [{property: currency, value: USD}, {property: unit, value: cents}]
slaProperties:
  - {property: latency, value: 1, unit: d}
  - {property: correctness, value: 0.5, unit: percent, element: mrr.mrr_cents}
  - {property: availability, value: 99.5, unit: percent}
customProperties:
  - property: exampleQuery
    value: select sum(mrr_cents) / 100 as mrr_dollars from finance.mrr_v1
