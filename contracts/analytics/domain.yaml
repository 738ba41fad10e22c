team: analytics
description: Growth and retention, across domains.
products:
  cohorts_v1:
    monitoring:
      reconcile:
        query: select count(*) as sum_customers from customers.customers_v1
