package policy

import (
	"bufio"
	"bytes"
	"io"
	"regexp"
	"strings"
	"sync"
)

// SecretWords is a pattern for the words that give away the name of a secret.
const SecretWords = `token|passw(?:or)?d|passphrase|secret|(?:api|access|private)[-_]?key|authident|extraheader`

// Lazily compiles a pattern when it is first needed, which keeps the start quick.
func Lazily(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

var (
	reference = Lazily(`^["']?(?:\$\{\w+(?:\?|:?-)?\}:?)*["']?$`)
	userInfo  = Lazily(`(?i)([a-z][a-z0-9+.-]*://)([^/\s"]*)@`)
	urlQuery  = Lazily(`(?i)[?&][\w-]*(?:` + SecretWords + `|key|sig|auth)=[^&\s"'$]+`)
)

// IsReference reports whether a value only names an environment variable.
func IsReference(value string) bool { return reference().MatchString(value) }

// RedactURLs drops the credentials from each URL in a text. A name alone may be a token, except for SSH.
func RedactURLs(text string) string {
	if !strings.Contains(text, "://") {
		return text
	}
	text = userInfo().ReplaceAllStringFunc(text, func(match string) string {
		parts := userInfo().FindStringSubmatch(match)
		user, password, hasPassword := strings.Cut(parts[2], ":")
		switch {
		case IsReference(parts[2]), hasPassword && password != "" && IsReference(password):
			return match
		case strings.Contains(strings.ToLower(parts[1]), "ssh"):
			return parts[1] + user + "@"
		}
		return parts[1]
	})
	return urlQuery().ReplaceAllString(text, "")
}

// hasCredentials reports whether a URL in a text has any. So does a text that cannot be read to its end.
func hasCredentials(text io.Reader) bool {
	lines := bufio.NewScanner(text)
	lines.Buffer(make([]byte, 16<<10), 1<<20)
	for lines.Scan() {
		if _, url, ok := bytes.Cut(lines.Bytes(), []byte("://")); ok && bytes.ContainsAny(url, "@?&") && RedactURLs(lines.Text()) != lines.Text() {
			return true
		}
	}
	return lines.Err() != nil
}
