# To reach people in chat or by pager, add Apprise URLs: notify: ["${BILLING_SLACK}"]
oncall: {email: billing-oncall@example.com}
lead: {email: billing-lead@example.com}
manager: {email: billing-manager@example.com}
