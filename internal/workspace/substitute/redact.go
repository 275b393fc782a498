package substitute

import (
	"bytes"
	"strings"

	"github.com/sable/sable/internal/workspace/gitrepo"
	"github.com/sable/sable/internal/workspace/policy"
)

var (
	secretKey = policy.Lazily(`(?i)` + policy.SecretWords + `|pass$|(?:^|_)(?:auth|oauth|key|otp|pat|pwd|cookie|authorization)$`)
	// secretText finds a secret in a command or a comment: after a telling name, or by the start that its issuer gives it.
	secretText = policy.Lazily(`(?i)(?:` + policy.SecretWords + `|_auth|pass|\bkey)["']?(?:\s*=\s*|:\s+)["']?[^\s"'$]|authorization:|\bbearer\s+[^\s$]|` +
		`--(?:token|password)\s+[^\s$]|(?:\s-u|--user)\s*\S+:[^\s$]|\b(?:gh[opsur]_|github_pat_|glpat-|npm_|xox[abp]-)[a-z0-9_-]{20}`)
	yamlKey   = policy.Lazily(`["']?([\w-]+)["']?[ \t]*:`)
	flowValue = policy.Lazily(`^\s*(?:"(?:[^"\\]|\\(?s:.))*"|'(?:[^']|'')*'|(?:\$\{[^}]*\}|[^,}])*)`)
	comment   = policy.Lazily(`(?:^|[ \t])[#;].*`)
	oneLine   = policy.Lazily(`[^\r\n]+`)
)

// redact returns a file without its tokens. name is folded.
func redact(name string, text []byte) []byte {
	if bytes.IndexByte(text, 0) >= 0 { // UTF-16, in which nothing would be found
		return []byte{}
	}
	body, _ := bytes.CutPrefix(text, []byte("\xef\xbb\xbf"))
	mark := string(text[:len(text)-len(body)])
	switch name {
	case ".npmrc":
		return []byte(mark + oneLine().ReplaceAllStringFunc(string(body), redactNpmLine))
	case ".yarnrc.yml":
		return []byte(mark + oneLine().ReplaceAllStringFunc(redactYAML(string(body)), redactLine))
	}
	return GitConfig(text)
}

// redactLine cleans the URLs of a line, and drops a comment that has a secret.
func redactLine(line string) string {
	return comment().ReplaceAllStringFunc(policy.RedactURLs(line), func(text string) string {
		if secretText().MatchString(text) {
			return ""
		}
		return text
	})
}

func redactNpmLine(line string) string {
	line = redactLine(line)
	key, value, ok := strings.Cut(line, "=")
	key = key[strings.LastIndexByte(key, ':')+1:] // after the registry or scope
	if ok && !policy.IsReference(strings.TrimSpace(comment().ReplaceAllString(value, ""))) &&
		(secretKey().MatchString(strings.Trim(key, " \t\"'[]#;")) || secretText().MatchString(value)) {
		return ""
	}
	return line
}

// redactYAML empties the values of secret keys, so that the mappings around them keep their shape.
func redactYAML(text string) string {
	var out strings.Builder
	var anchors []string
	done := 0
	for _, at := range yamlKey().FindAllStringSubmatchIndex(text, -1) {
		key, rest := text[at[2]:at[3]], text[at[1]:]
		if at[0] < done || !secretKey().MatchString(key) {
			continue
		}
		before := strings.TrimRight(text[:at[0]], " \t\r\n")
		lead := text[strings.LastIndexByte(text[:at[0]], '\n')+1 : at[0]]
		var value string
		if strings.Trim(lead, " \t-") == "" {
			value = blockValue(rest, len(lead))
		} else if !strings.HasSuffix(before, "{") && !strings.HasSuffix(before, ",") {
			continue // a part of some text
		}
		if strings.HasSuffix(before, "{") || strings.HasSuffix(before, ",") {
			if inFlow := flowValue().FindString(rest); len(inFlow) < len(rest) {
				value = inFlow
			}
		}
		plain := strings.TrimSpace(comment().ReplaceAllString(value, ""))
		// A registry or scope may have such a word in its name.
		if policy.IsReference(plain) || strings.HasPrefix(plain, "npm") && strings.Contains(plain, ": ") {
			continue
		} else if alias, ok := strings.CutPrefix(plain, "*"); ok {
			anchors = append(anchors, "&"+alias)
		}
		out.WriteString(text[done:at[1]] + ` ""`)
		done = at[1] + len(value)
	}
	text = out.String() + text[done:]
	for _, anchor := range anchors {
		if strings.Contains(text, anchor) { // the secret stands elsewhere, under any name
			return ""
		}
	}
	return text
}

// blockValue returns the rest of a line, with the lines after it that are indented further than its key.
func blockValue(rest string, indent int) string {
	end, at := 0, 0
	for line := range strings.Lines(rest) {
		content := strings.TrimRight(line, "\r\n")
		if blank := strings.TrimSpace(line) == ""; at > 0 && !blank && len(line)-len(strings.TrimLeft(line, " \t")) <= indent {
			break
		} else if !blank {
			end = at + len(content)
		}
		at += len(line)
	}
	return rest[:end]
}

// GitConfig returns one of git's config files without its tokens.
func GitConfig(text []byte) []byte {
	out, done := make([]byte, 0, len(text)), 0
	for item := range gitrepo.ParseConfig(text) {
		value, subsection, instead := policy.RedactURLs(item.Value), policy.RedactURLs(item.Subsection), ""
		switch {
		case item.Kind == gitrepo.Broken, secretText().MatchString(value):
		case item.Kind == gitrepo.Variable && secretKey().MatchString(item.Key):
		case item.Name() == "credential.helper" && strings.HasPrefix(value, "!"): // a script, which may print anything
		case item.Kind == gitrepo.Header && subsection != item.Subsection:
			instead = "[" + item.Section + " " + gitrepo.Quote(subsection) + "]"
		case value == item.Value:
			continue
		case item.Kind == gitrepo.Variable:
			instead = item.Key + " = " + gitrepo.Quote(value)
		}
		out, done = append(append(out, text[done:item.Start]...), instead...), item.End
	}
	return append(out, text[done:]...)
}
