oncall: {email: workflows-oncall@example.com}
lead: {email: workflows-lead@example.com}
manager: {email: workflows-manager@example.com}
