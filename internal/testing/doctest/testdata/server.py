# The least of an MCP server: it answers each request with an empty result, as for a ping.
import json
import sys

for line in sys.stdin:
    print(json.dumps({"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": {}}), flush=True)
