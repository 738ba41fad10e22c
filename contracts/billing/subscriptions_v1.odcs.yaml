apiVersion: v3.2.0
kind: DataContract
id: billing.subscriptions
name: Subscriptions
version: 1.0.0
status: active
domain: billing
team: {name: billing}
support:
  - {channel: "#billing", tool: slack, url: "https://chat.example.com/billing"}
description:
  purpose: What each customer subscribes to, and what that is worth a month.
  usage: Revenue comes from the statuses ACTIVE and PAST_DUE. For totals, use finance.mrr_v1.
  limitations: Holds the present state only, at list price, before discounts and tax.
schema:
  - name: subscriptions
    dataGranularityDescription: One row per subscription. A customer can have several.
    properties:
      - name: subscription_id
        description: The payment provider's id for the subscription.
        logicalType: string
        primaryKey: true
      - name: billing_account
        description: Who is charged. The identity bridge maps it to a customer_id.
        logicalType: string
        logicalTypeOptions: {pattern: "^acct_[0-9a-z]{8}$"}
        required: true
      - name: status
        businessName: Subscription status
        description: Where the subscription is in its life.
        logicalType: string
        required: true
        enum:
          - {value: ACTIVE, description: Paid up.}
          - {value: TRIAL, description: Not yet charged.}
          - {value: PAST_DUE, description: The last charge failed and is being retried.}
          - {value: CANCELLED, description: Ended by the customer.}
          - {value: CHURNED, description: Ended by us after charges kept failing.}
      - name: plan
        description: The price plan.
        logicalType: string
        required: true
        enum: [{value: STARTER}, {value: TEAM}, {value: BUSINESS}]
      - name: mrr_cents
        businessName: Monthly price
        description: The monthly price, whatever the status.
        logicalType: integer
        logicalTypeOptions: {minimum: 0}
        required: true
        customProperties: [{property: currency, value: USD}, {property: unit, value: cents}]
      - name: billing_email
        description: Where invoices are sent.
        logicalType: string
        logicalTypeOptions: {format: email}
        classification: pii
      - name: started_at
        description: When the subscription or its trial began.
        logicalType: timestamp
        required: true
      - name: updated_at
        description: When the payment provider last changed it.
        logicalType: timestamp
        required: true
slaProperties:
  - {property: latency, value: 6, unit: h, element: subscriptions.updated_at}
  - {property: correctness, value: 0.1, unit: percent}
  - {property: correctness, value: 0.5, unit: percent, element: subscriptions.mrr_cents}
  - {property: availability, value: 99.5, unit: percent}
  - {property: retention, value: 7, unit: y}
customProperties:
  - property: exampleQuery
    value: select status, count(*) as subscriptions from billing.subscriptions_v1 group by status
