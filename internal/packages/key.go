package packages

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
)

// Key is all that is known of a layer before a sandbox has started.
type Key struct {
	Want
	Image  string `json:"image"`
	Python string `json:"python,omitempty"` // the host's interpreter, if one was named
	// Aside is for a sandbox whose root folder may be closed to Sable.
	Aside bool `json:"aside,omitempty"`
}

// ID names the layer for an identity, which tells what the image's name and the
// interpreter's path stood for in a running sandbox.
func (k Key) ID(identity string) string { return digest([]any{k, identity})[:idLength] }

const idLength = 32

func digest(value any) string {
	text, _ := json.Marshal(value) // strings always marshal
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])
}

// Guest returns where the code finds the layer. Node looks for node_modules in
// every folder up to the root, so there it needs no help.
func (k Key) Guest() string {
	dir := map[Kind]string{Pip: "/python_modules", NPM: "/node_modules"}[k.Kind]
	if k.Aside {
		return "/tmp" + dir
	}
	return dir
}

// nodeHookName is a file in a layer that is aside.
const nodeHookName = ".sable.cjs"

// Expose changes a command's variables so that it finds the layer.
func (k Key) Expose(env map[string]string) {
	put := func(name, first, separator string) {
		if rest := env[name]; rest != "" {
			first += separator + rest
		}
		env[name] = first
	}
	dir := k.Guest()
	if k.Kind == Pip {
		put("PATH", dir+"/site-packages/bin", ":")
		put("PYTHONPATH", dir, ":")
		return
	}
	if put("PATH", dir+"/.bin", ":"); k.Aside {
		put("NODE_PATH", dir, ":")
		put("NODE_OPTIONS", "--require="+dir+"/"+nodeHookName, " ")
	}
}
