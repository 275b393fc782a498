package gitrepo

import (
	"bytes"
	"iter"
	"strings"
)

// MaxConfig bounds the size of a config file.
const MaxConfig = 4 << 20

// ItemKind is the kind of a part of a config file.
type ItemKind uint8

// The kinds.
const (
	Variable ItemKind = iota
	Header
	Comment
	Broken // the rest of a file that git would refuse
)

// Item is a part of a config file. Only white space lies between items.
type Item struct {
	Kind       ItemKind
	Start, End int
	// Section and Key are in lower case. A header and a comment have no Key.
	Section, Subsection, Key, Value string
}

// Name returns "section.key", without the subsection.
func (item Item) Name() string { return item.Section + "." + item.Key }

// Includes reports whether Value is the path of another config file, under whatever condition.
func (item Item) Includes() bool {
	return item.Key == "path" && item.Value != "" && (item.Section == "include" || item.Section == "includeif")
}

var quoter = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// Quote spells a value or a subsection for a config file.
func Quote(value string) string { return `"` + quoter.Replace(value) + `"` }

// ParseConfig yields the parts of a config file in order. It follows no include.
func ParseConfig(text []byte) iter.Seq[Item] {
	return func(yield func(Item) bool) {
		p := configParser{text: text, at: len(text) - len(bytes.TrimPrefix(text, []byte("\xef\xbb\xbf")))}
		for p.take(isSpace); p.at < len(text); p.take(isSpace) {
			item, ok := Item{Start: p.at}, true
			switch text[p.at] {
			case '#', ';':
				item.Kind, item.Value = Comment, p.take(func(c byte) bool { return c != '\n' })
			case '[':
				item.Kind, ok = Header, p.header()
			default:
				item.Key, item.Value, ok = p.variable()
			}
			if !ok {
				item, p.at = Item{Kind: Broken, Start: item.Start}, len(text)
			}
			item.End, item.Section, item.Subsection = p.at, p.section, p.subsection
			if !yield(item) {
				return
			}
		}
	}
}

type configParser struct {
	text                []byte
	at                  int
	section, subsection string
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' }
func isSpace(c byte) bool { return isBlank(c) || c == '\r' || c == '\n' }
func isWord(c byte) bool  { return c == '-' || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z' }

func (p *configParser) take(wanted func(byte) bool) string {
	start := p.at
	for p.at < len(p.text) && wanted(p.text[p.at]) {
		p.at++
	}
	return string(p.text[start:p.at])
}

func (p *configParser) sees(s string) bool { return bytes.HasPrefix(p.text[p.at:], []byte(s)) }

func (p *configParser) skip(s string) bool {
	if !p.sees(s) {
		return false
	}
	p.at += len(s)
	return true
}

func (p *configParser) atLineEnd() bool { return p.at == len(p.text) || p.sees("\n") || p.sees("\r\n") }

func (p *configParser) header() bool {
	p.at++
	p.section, p.subsection, _ = strings.Cut(strings.ToLower(p.take(func(c byte) bool { return isWord(c) || c == '.' })), ".")
	p.take(isBlank)
	if p.skip(`"`) {
		var name []byte
		for !p.skip(`"`) {
			p.skip(`\`)
			if p.atLineEnd() {
				return false
			}
			name = append(name, p.text[p.at])
			p.at++
		}
		p.subsection = string(name)
	}
	return p.skip("]")
}

func (p *configParser) variable() (key, value string, ok bool) {
	key = strings.ToLower(p.take(isWord))
	p.take(isBlank)
	if key == "" || !p.skip("=") {
		return key, "true", key != "" && p.atLineEnd()
	}
	var read []byte
	quoted, length := false, 0 // the length leaves out white space at the end
	for !p.atLineEnd() && (quoted || !p.sees("#") && !p.sees(";")) {
		c := p.text[p.at]
		p.at++
		switch {
		case c == '"':
			quoted = !quoted
		case c == '\\' && p.atLineEnd():
			_ = p.skip("\n") || p.skip("\r\n")
		case c == '\\':
			i := strings.IndexByte(`ntb\"`, p.text[p.at])
			if i < 0 {
				return "", "", false
			}
			read = append(read, "\n\t\b\\\""[i])
			p.at++
		case isSpace(c) && !quoted:
			if len(read) > 0 {
				read = append(read, c)
			}
			continue
		default:
			read = append(read, c)
		}
		length = len(read)
	}
	return key, string(read[:length]), !quoted
}
