# An example mesh for a company that sells workflow software by subscription.
name: acme
authority: {email: vp-engineering@example.com}
platform: data-platform
privacy: legal

# Three systems each know a customer by a key of their own. The bridge joins them.
entities:
  customer:
    description: A company that has signed up, whether or not it pays.
    id: customer_id
    format: uuid
    domain: customers
    synonyms: [client, account]
    core: true
    bridge: identity.customer_keys_v1
    keys:
      billing_account:
        description: The payment provider's reference.
      legacy_account_id:
        description: The number from before the CRM, which the workflow engine still uses.
        legacy: {deadline: 2035-12-31, unmappable: 2%}
