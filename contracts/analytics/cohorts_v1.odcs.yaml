apiVersion: v3.2.0
kind: DataContract
id: analytics.cohorts
name: Customer cohorts
version: 1.0.0
status: active
domain: analytics
team: {name: analytics}
support:
  - {channel: "#analytics", tool: slack, url: "https://chat.example.com/analytics"}
description:
  purpose: How many of each month's new customers still pay, and still use the product.
  limitations: A key that the identity bridge does not map makes its customer look inactive.
schema:
  - name: cohorts
    dataGranularityDescription: One row per month of signing up.
    properties:
      - name: cohort_month
        businessName: Cohort
        description: The month in which the customers signed up, as its first day in UTC.
        logicalType: date
        primaryKey: true
      - name: customers
        description: How many customers signed up in that month.
        logicalType: integer
        required: true
      - name: paying_customers
        description: How many of them have an active or overdue subscription.
        logicalType: integer
        required: true
      - name: active_customers
        businessName: Active customers
        description: How many of the cohort's customers ran a workflow in the last 30 days.
        logicalType: integer
        required: true
    quality:
      - type: sql
        description: No cohort has more paying or active customers than it has customers.
        query: select count(*) from {object} where greatest(paying_customers, active_customers) > customers
        mustBe: 0
slaProperties:
  - {property: latency, value: 1, unit: d}
  - {property: correctness, value: 0.1, unit: percent, element: cohorts.customers}
  - {property: availability, value: 99.5, unit: percent}
customProperties:
  - property: exampleQuery
    value: >-
      select cohort_month, round(100 * active_customers / customers) as active_percent
      from analytics.cohorts_v1 order by cohort_month
