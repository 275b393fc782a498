package hostfs

import (
	"bytes"
	"slices"

	"github.com/sable/sable/internal/workspace/policy"
)

var (
	// secretSetting is a name such as api_key with a value that is not a variable's.
	secretSetting = policy.Lazily(`(?:` + policy.SecretWords + `|_auth|authorization|credentials?)["']?\s*[=:>]\s*["']?[^\s"'$%<{=:]|^(?:password|bindpw|token|secret)\s+\S+$`)
	// secretHints spare most lines that pattern, which is slow.
	secretHints = []string{"token", "pass", "secret", "key", "auth", "header", "credential", "bindpw"}
)

// suggestsCredential is a guess, so it only ever withholds. It passes over comments, which are full of examples.
func suggestsCredential(content []byte) bool {
	if hasPrivateKey(content) {
		return true
	}
	for line := range bytes.Lines(content) {
		if line = bytes.TrimSpace(line); len(line) > 0 && line[0] != '#' && line[0] != ';' && lineSuggestsCredential(line) {
			return true
		}
	}
	return false
}

func hasPrivateKey(content []byte) bool { return bytes.Contains(content, []byte("PRIVATE KEY")) }

func lineSuggestsCredential(line []byte) bool {
	if bytes.Contains(line, []byte("://")) && policy.RedactURLs(string(line)) != string(line) {
		return true
	}
	line = bytes.ToLower(line)
	return slices.ContainsFunc(secretHints, func(hint string) bool { return bytes.Contains(line, []byte(hint)) }) && secretSetting().Match(line)
}
