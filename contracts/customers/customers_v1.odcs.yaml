apiVersion: v3.2.0
kind: DataContract
id: customers.customers
name: Customers
version: 1.0.0
status: active
domain: customers
team: {name: customers}
support:
  - {channel: "#customers", tool: slack, url: "https://chat.example.com/customers"}
description:
  purpose: Every company that has signed up, and the home of the canonical customer id.
  usage: Join on customer_id. A table with another key goes through identity.customer_keys_v1.
  limitations: Holds the present state only. It does not say who pays; billing does.
schema:
  - name: customers
    dataGranularityDescription: One row per customer.
    properties:
      - name: customer_id
        description: The canonical id of a customer. It is never reused.
        logicalType: string
        logicalTypeOptions: {format: uuid}
        primaryKey: true
      - name: company_name
        description: The name under which the customer trades.
        logicalType: string
        required: true
      - name: contact_email
        description: Where we write to the customer.
        logicalType: string
        logicalTypeOptions: {format: email}
        required: true
        classification: pii
      - name: region
        description: The sales region.
        logicalType: string
        required: true
        enum: [{value: AMER}, {value: EMEA}, {value: APAC}]
      - name: signed_up_at
        description: When the customer created its account.
        logicalType: timestamp
        required: true
      - name: updated_at
        description: When the CRM last changed the record.
        logicalType: timestamp
        required: true
slaProperties:
  - {property: latency, value: 6, unit: h, element: customers.updated_at}
  - {property: correctness, value: 0.1, unit: percent}
  - {property: availability, value: 99.5, unit: percent}
  - {property: retention, value: 7, unit: y}
customProperties:
  - property: exampleQuery
    value: select region, count(*) as customers from customers.customers_v1 group by region
