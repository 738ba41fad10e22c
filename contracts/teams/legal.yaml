oncall: {email: legal-oncall@example.com}
lead: {email: legal-lead@example.com}
manager: {email: legal-manager@example.com}
