package config

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// node is a value in the file. The tree is walked by hand so that every error
// can name its line, its key and what to write instead.
type node struct {
	*yaml.Node
	file string
	key  string // dotted, from the top
	line int
}

// reader reads a node into a place that it knows.
type reader func(node) error

func (n node) location() location { return location{n.file, n.line} }

func (n node) errorf(format string, args ...any) error {
	if n.key == "" {
		return n.location().errorf(format, args...)
	}
	return n.location().errorf("%s: %w", n.key, fmt.Errorf(format, args...))
}

func (n node) child(value *yaml.Node, key string, line int) node {
	if value.Kind == yaml.AliasNode {
		value = value.Alias
	}
	return node{value, n.file, strings.Trim(n.key+"."+key, "."), line}
}

func (n node) null() bool { return n.ShortTag() == "!!null" }

// entries calls each for every key of a mapping, those merged in with << included.
func (n node) entries(each func(key string, value node) error) error {
	if n.null() {
		return nil
	}
	if n.Kind != yaml.MappingNode {
		return n.errorf("a mapping belongs here; write key: value lines, indented beneath it, or {}")
	}
	lines := map[string]int{}
	for i := 0; i < len(n.Content); i += 2 {
		key := n.Content[i]
		if first, twice := lines[key.Value]; twice {
			return n.child(key, key.Value, key.Line).errorf("it is also on line %d; remove one of them", first)
		}
		lines[key.Value] = key.Line
	}
	var merged map[string]yaml.Node
	if err := n.Decode(&merged); err != nil {
		return n.errorf("%w; use plain keys, and merge only mappings", err)
	}
	for _, key := range sortedKeys(merged) {
		value := merged[key]
		line, own := lines[key]
		if !own {
			line = value.Line
		}
		if err := each(key, n.child(&value, key, line)); err != nil {
			return err
		}
	}
	return nil
}

// mapping reads a mapping that has only the given keys.
func mapping(known map[string]reader) reader {
	return func(n node) error {
		return n.entries(func(key string, value node) error {
			if read := known[key]; read != nil {
				return read(value)
			}
			if respelled := strings.ReplaceAll(key, "-", "_"); known[respelled] != nil {
				return value.errorf("there is no such key; write %s", respelled)
			}
			return value.errorf("there is no such key; use one of %s", list(known))
		})
	}
}

// pairs reads a mapping of texts, which may be empty. what names an entry in errors, and key stands for its key.
func pairs(target *map[string]string, what, key string) reader {
	return func(n node) error {
		*target = map[string]string{}
		return n.entries(func(name string, value node) error {
			if value.Kind != yaml.ScalarNode || value.null() {
				return value.errorf(`a %s needs one value; write %s: value, or %[2]s: "" for an empty one`, what, key)
			}
			(*target)[name] = value.Value
			return nil
		})
	}
}

func scalar(set func(text string) error) reader {
	return func(n node) error {
		if n.Kind != yaml.ScalarNode || n.null() || n.Value == "" {
			return n.errorf("one value belongs here; give one, or leave the key out")
		}
		if err := set(n.Value); err != nil {
			return n.errorf("%w", err)
		}
		return nil
	}
}

func parsed[T any](target *T, parse func(string) (T, error)) reader {
	return scalar(func(text string) (err error) {
		*target, err = parse(text)
		return err
	})
}

func text(target *string) reader { return parsed(target, asIs) }

func boolean(set func(bool)) reader {
	return func(n node) error {
		var b bool
		if n.null() || n.Decode(&b) != nil {
			return n.errorf("write true or false")
		}
		set(b)
		return nil
	}
}

// items reads each item of a list. The error for anything else shows the example.
func (n node) items(example string, read reader) error {
	if n.Kind != yaml.SequenceNode {
		return n.errorf("a list belongs here; write it as %s, or as [] for none", example)
	}
	for _, item := range n.Content {
		if err := read(n.child(item, "", item.Line)); err != nil {
			return err
		}
	}
	return nil
}

// texts reads a list of strings that each pass check, if there is one. An empty list is not nil.
func texts(target *[]string, check func(string) error) reader {
	return func(n node) error {
		*target = []string{}
		return n.items("[a, b]", scalar(func(text string) error {
			*target = append(*target, text)
			if check == nil {
				return nil
			}
			return check(text)
		}))
	}
}
