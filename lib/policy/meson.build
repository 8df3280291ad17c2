sources += files('accounts.c', 'address.c', 'admit.c', 'allowance.c', 'auth_certificate.c', 'auth_jwt.c',
  'auth_key.c', 'auth_webhook.c', 'edit.c', 'grace.c', 'guard.c', 'keyring.c', 'policy.c', 'policy_file.c',
  'shares.c', 'signing_key.c', 'splice.c', 'subject.c', 'token.c', 'token_cache.c', 'token_rule.c')
