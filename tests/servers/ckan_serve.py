"""Sets CKAN up and serves it in one process, as each of its own commands takes seconds to load."""

import json
import sys
from pathlib import Path

from ckan import model
from ckan.cli import CKANConfigLoader
from ckan.config.middleware import make_app
from ckan.logic import get_action
from werkzeug.serving import run_simple

app = make_app(CKANConfigLoader("ckan.ini").get_config())
with app._wsgi_app.test_request_context():
    model.repo.init_db()
    site_user = get_action("get_site_user")({"ignore_auth": True}, {})["name"]

    def do(action, **arguments):
        return get_action(action)({"user": site_user}, arguments)

    tokens = {}
    for user, organisation in (("gateway", "city"), ("editor", "city"), ("stranger", "county")):
        do("user_create", name=user, email=f"{user}@example.org", password="landfall-test")
        if organisation not in do("organization_list"):
            do("organization_create", name=organisation)
        do("organization_member_create", id=organisation, username=user, role="editor")
        tokens[user] = do("api_token_create", user=user, name="test")["token"]
    Path("tokens.json").write_text(json.dumps(tokens))

run_simple("127.0.0.1", int(sys.argv[1]), app, threaded=True)
