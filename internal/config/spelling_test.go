package config

import (
	"cmp"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestSpellings(t *testing.T) {
	for field, want := range map[string][3]string{
		"Limits.Memory":       {"--memory", "`limits.memory`", "`memory`"},
		"Limits.OpenFiles":    {"--ulimit nofile", "`limits.ulimit` nofile", "`ulimit` nofile"},
		"Network.AllowHosts":  {"--allow-host", "`allow_hosts`", "`allow_host`"},
		"Packages.AllowHosts": {"--package-host", "`packages.allow_hosts`", "`package_host`"},
		"Backend":             {"--backend", "`backend`", "`backend`"},
		"Review":              {"--review", "`review`", "`review`"},
		"Env":                 {"-e", "`env`", "`env`"},
		"Options.Collect":     {"--collect", "`collect`", "`collect`"},
	} {
		if got := [3]string{Flag(field), Key(field), Keyword(field)}; got != want {
			t.Errorf("%s is spelled %q, not %q", field, got, want)
		}
	}
	for _, option := range new(Options).Table() {
		if option.Key != "" && option.Request != "" && option.Key != option.Request {
			t.Errorf("%s has a key and a request field that differ, and Key spells both", option.Name)
		}
	}
}

var (
	// notMessages are the front end that has the flags, their definitions, and what only tests run.
	notMessages = regexp.MustCompile(`^(internal/cli/|internal/config/(options|spelling)\.go|internal/testing/|bench/|examples/|rigs/)|_test\.go$|(^|/)([a-z]*test|tests|testdata|standin)/`)
	flagName    = regexp.MustCompile(`(^|[\s("])--([a-z][a-z-]*)|[a-z] -([cevmw])\b`)
	placeholder = regexp.MustCompile(`\{([A-Z][a-z][A-Za-z.]*)\}`)
	command     = regexp.MustCompile("`[a-z]+ [^`]*`")
)

// flagsIn returns the options' flags that a message names. A whole command in back quotes may have some.
func flagsIn(text string) (flags []string) {
	if !strings.Contains(text, " ") || strings.Count(text, "\n") > 1 { // another program's argument, or a script
		return nil
	}
	known := append(new(Options).Table(), callOptions["Options.Collect"], callOptions["Code.Source"], Option{Name: "hostname"}, Option{Name: "proxy-listen"})
	for _, match := range flagName.FindAllStringSubmatch(command.ReplaceAllString(text, ""), -1) {
		if slices.ContainsFunc(known, func(o Option) bool { return o.Name == match[2] || o.Short != "" && o.Short == match[3] }) && match[0] != "h -c" {
			flags = append(flags, strings.TrimSpace(match[0]))
		}
	}
	return flags
}

func TestFlagsAreFoundInMessages(t *testing.T) {
	for text, want := range map[string]int{
		"give --memory 16m, or --disk": 2, "leave out -e A": 1, "it is (--strict=false)": 1,
		"run `sable serve --strict=false`": 0, "--memory": 0, "take --overlay2 out": 0, "exec sh -c 'a'": 0,
	} {
		if got := flagsIn(text); len(got) != want {
			t.Errorf("found %q in %q", got, text)
		}
	}
}

// A Go, HTTP or Python caller has no flags, so a message outside the command line must name an option in braces.
func TestOnlyTheCommandLineNamesFlags(t *testing.T) {
	const root = "../.."
	placeholders := 0
	err := fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() && (notMessages.MatchString(path+"/") || len(entry.Name()) > 1 && entry.Name()[0] == '.') {
			return cmp.Or(err, fs.SkipDir)
		}
		switch extension := filepath.Ext(path); {
		case notMessages.MatchString(path):
		case extension == ".go":
			file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(root, path), nil, parser.SkipObjectResolution)
			if err != nil {
				return err
			}
			placeholders += checkLiterals(t, path, file)
		case extension == ".py" || extension == ".js" || extension == ".cjs" || extension == ".mjs":
			source, err := os.ReadFile(filepath.Join(root, path))
			for _, literal := range regexp.MustCompile(`"[^"\n]*"`).FindAllString(string(source), -1) {
				if flags := flagsIn(literal); flags != nil {
					t.Errorf("%s names %q: %s", path, flags, literal)
				}
			}
			return err
		}
		return nil
	})
	if err != nil || placeholders < 50 {
		t.Fatalf("found %d options in messages: %v", placeholders, err)
	}
}

// checkLiterals returns how many options a file names in braces.
func checkLiterals(t *testing.T, path string, file *ast.File) (placeholders int) {
	ast.PreorderStack(file, nil, func(node ast.Node, stack []ast.Node) bool {
		literal, ok := node.(*ast.BasicLit)
		if !ok || literal.Kind != token.STRING {
			return true
		}
		text, _ := strconv.Unquote(literal.Value)
		if flags := flagsIn(text); flags != nil {
			t.Errorf("%s names %q; name the option as package errdefs describes: %q", path, flags, text)
		}
		for _, match := range placeholder.FindAllStringSubmatch(text, -1) {
			placeholders++
			if optionAt(match[1]).Name == "" {
				t.Errorf("%s names %s, which is not an option", path, match[0])
			}
			if slices.ContainsFunc(stack, printsBraces) {
				t.Errorf("%s would print %s as it is; pass it to package errdefs", path, match[0])
			}
		}
		return true
	})
	return placeholders
}

// printsBraces reports whether node calls a formatter that knows nothing of options.
func printsBraces(node ast.Node) bool {
	call, ok := node.(*ast.CallExpr)
	return ok && regexp.MustCompile(`^(fmt\.|errors\.New|api\.)`).MatchString(types.ExprString(call.Fun))
}
