oncall: {email: support-oncall@example.com}
lead: {email: support-lead@example.com}
manager: {email: support-manager@example.com}
consumes:
  - product: customers.customers_v1
    purpose: Answer tickets from customers in Europe
    used_in: [Help desk]
