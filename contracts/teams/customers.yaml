oncall: {email: customers-oncall@example.com}
lead: {email: customers-lead@example.com}
manager: {email: customers-manager@example.com}
