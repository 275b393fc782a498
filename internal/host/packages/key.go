package packages

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
)

// Key is all that is known of a package layer before a sandbox has started.
type Key struct {
	Want
	Image  string `json:"image"`
	Python string `json:"python,omitempty"` // the host's interpreter, if one was named
	// Aside puts the package layer beneath /tmp, for a sandbox whose root folder Sable may be unable to write.
	Aside bool `json:"aside,omitempty"`
	// Settings are left out when there are none, so that such a key is what it was before keys had them.
	Settings Settings `json:"settings,omitempty"`
	// Folders are those of this machine in which pip's configuration has it look.
	Folders []string `json:"folders,omitempty"`
	// Source is what FindSource returned, with the state of any local files. It is no part of the ID: a package layer from another source is replaced.
	Source string `json:"-"`
}

// ID names the package layer for an identity, which tells what the image's name and the
// interpreter's path stood for in a running sandbox.
func (k Key) ID(identity string) string { return digest([]any{k, identity})[:idLength] }

const idLength = 32

func digest(value any) string {
	text, _ := json.Marshal(value) // strings always marshal
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])
}

// Guest returns where the code finds the package layer. Node looks for node_modules in
// every folder up to the root, so there it needs no help.
func (k Key) Guest() string {
	dir := map[Kind]string{Pip: "/python_modules", NPM: "/node_modules"}[k.Kind]
	if k.Aside {
		return "/tmp" + dir
	}
	return dir
}

// nodeHookName is a file in a package layer whose key has Aside.
const nodeHookName = ".sable.cjs"

// Programs returns the folder of the package layer's commands.
func (k Key) Programs() string {
	if k.Kind == Pip {
		return k.Guest() + "/site-packages/bin"
	}
	return k.Guest() + "/.bin"
}

// NodeHook returns the file that Node must load to find an npm layer, or "" if it needs none.
func (k Key) NodeHook() string {
	if k.Kind != NPM || !k.Aside {
		return ""
	}
	return k.Guest() + "/" + nodeHookName
}
