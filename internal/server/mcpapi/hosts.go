package mcpapi

import (
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// instructions are all that a model is told of the server by a host that loads tools only on demand.
const instructions = "A sandbox that runs Python, JavaScript and shell commands, keeps their state between calls, and returns plots as images."

// textHosts are how the names of some hosts begin. Given structured content, each
// shows the model that in place of the text, and Codex drops the images too.
// No capability tells them from a client that reads it.
var textHosts = []string{"codex-mcp-client", "claude-code", "Visual Studio Code"}

// takesStructured reports whether a result's structured content can be sent without hiding the rest from a model.
func takesStructured(request *mcp.CallToolRequest) bool {
	var name string
	if client := request.ClientInfo(); client != nil {
		name = client.Name
	} else if request.Extra != nil { // stateless HTTP forgets the handshake
		name = request.Extra.Header.Get("User-Agent")
	}
	return !slices.ContainsFunc(textHosts, func(host string) bool { return strings.HasPrefix(name, host) })
}
