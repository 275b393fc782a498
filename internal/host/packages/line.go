package packages

import (
	"errors"
	"iter"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/textfile"
)

// Errors about a line never quote it, since an include may have led to a file that is not meant to be shown.
var (
	errLine  = errors.New(`is not a requirement; give one at a time, such as pandas, "numpy>=2" or "httpx[http2]==0.28.1"`)
	errLocal = errors.New("names local files other than a wheel or a source archive, or an editable install, which a cached layer cannot follow; leave it out, and run pip install for it in the sandbox")
	errLogin = errors.New("holds a login, which would be recorded and shown to install scripts; put the index's URL in pip's configuration instead")
	errFlag  = errors.New("has an option that Sable does not pass to pip; leave it out")
)

func pattern(text string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(text) })
}

const (
	clause    = `(?:[<>]=?|[=!~]=|===)\s*[\w.*+!-]+`
	remoteURL = `(?:(?:git|hg|svn|bzr)\+)?https?://[!-~]+`
)

var (
	// Its groups are the name, the extras, a URL, the versions and the marker.
	requirement = pattern(`^([A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?)\s*(?:\[([\w\s.,-]*)\])?\s*` +
		`(?:@\s*(` + remoteURL + `)|\(?\s*(` + clause + `(?:\s*,\s*` + clause + `)*)\s*,?\s*\)?)?\s*(?:;\s*([\w\s<>=!~().,'"*+-]+))?$`)
	// Its groups are the name with its extras, the path, the extras after a path, and the marker.
	localRequirement = pattern(`^(?:([A-Za-z0-9][\w.-]*\s*(?:\[[\w\s.,-]*\])?)\s*@\s*)?(.+?)(\[[\w\s.,-]*\])?(?:\s*;\s*([\w\s<>=!~().,'"*+-]+))?$`)
	bareURL          = pattern(`^` + remoteURL + `$`)
	hasLogin         = pattern(`://[^/\s]*@`)
	looksFile        = pattern(`(?i)^[./\\~]|^[a-z]:[/\\]|\bfile:|^[^:;@]*[/\\]|^[^:;@]*\.(whl|zip|tar\.gz|tgz)$`)
	hashes           = pattern(`^(?:\s*--hash[= ]\w+:[0-9a-fA-F]+)+$`)
	separator        = pattern(`[-_.]+`)
	comment          = pattern(`(^|\s)#.*`)
)

// logicalLines yields the lines of a requirements file as pip reads them, each with the number at which it starts.
func logicalLines(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		number, first, joined := 0, 1, ""
		for line := range strings.Lines(textfile.WithLF(text) + "\n\n") {
			number++
			line = strings.TrimSuffix(line, "\n")
			if rest, more := strings.CutSuffix(line, `\`); more && !strings.HasPrefix(strings.TrimSpace(line), "#") {
				joined += rest
				continue
			}
			joined += line
			if strings.Contains(joined, "#") {
				joined = comment().ReplaceAllString(joined, "")
			}
			joined = strings.Join(strings.Fields(joined), " ")
			if joined != "" && !yield(first, joined) {
				return
			}
			first, joined = number+1, ""
		}
	}
}

// parseLines takes texts that each hold one line or more.
func parseLines(texts []string) (requirements, options []string, err error) {
	for _, text := range texts {
		// An unset shell variable must not quietly mean nothing.
		if text == "" {
			return nil, nil, errdefs.Invalidf("a package's name is empty; give one, or leave it out")
		}
		for _, line := range logicalLines(textfile.Decode(text)) {
			parsed, err := parseLine(line, inFolder(""))
			switch {
			case err != nil:
				return nil, nil, errdefs.Invalidf("%s %w", quoted(line), err)
			case parsed[0] == '-':
				options = append(options, parsed)
			default:
				requirements = append(requirements, parsed)
			}
		}
	}
	return requirements, options, nil
}

// locator finds a path that a line names, or refuses it.
type locator func(path string) (string, error)

func inFolder(dir string) locator {
	return func(path string) (string, error) {
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		return path, nil
	}
}

func (locate locator) url(location string) (string, error) {
	path, err := locate(localPath(strings.Trim(location, `"'`)))
	return fileURL(path), err
}

// Anchored returns a requirement with the path that it may name taken to be in dir.
func Anchored(line, dir string) string {
	if line = strings.TrimSpace(line); line == "" || strings.ContainsAny(line, "\r\n#") {
		return line
	}
	if normal, err := parseLine(line, inFolder(dir)); err == nil && strings.Contains(normal, "file:///") {
		return normal
	}
	return line
}

// parseLine returns a logical line in its normal form.
func parseLine(line string, locate locator) (string, error) {
	if strings.Contains(line, "://") && hasLogin().MatchString(line) {
		return "", errLogin
	}
	if line[0] == '-' {
		return parseOption(line, locate)
	}
	// As for pip, the first word with a dash starts the options.
	line, options, hashed := strings.Cut(line, " -")
	options = "-" + options
	if hashed && !hashes().MatchString(options) {
		return "", errFlag
	}
	normal, _, err := parseRequirement(line)
	if errors.Is(err, errLocal) {
		normal, err = parseLocal(line, locate)
	}
	if hashed {
		normal += " " + strings.Join(sorted(strings.Fields(strings.ReplaceAll(options, "--hash ", "--hash="))), " ")
	}
	return normal, err
}

// parseRequirement reads one as PEP 508 has it, or a bare URL. direct is true if it bypasses the index.
func parseRequirement(text string) (normal string, direct bool, err error) {
	parts := requirement().FindStringSubmatch(text)
	switch {
	case strings.ContainsAny(text, `./\~:`) && looksFile().MatchString(text):
		return "", false, errLocal
	case parts == nil && bareURL().MatchString(text):
		return text, true, nil
	case parts == nil:
		return "", false, errLine
	}
	list := func(text string) string {
		items := strings.Split(strings.Join(strings.Fields(text), ""), ",")
		return strings.Join(sorted(slices.DeleteFunc(items, func(item string) bool { return item == "" })), ",")
	}
	normal = separator().ReplaceAllString(strings.ToLower(parts[1]), "-")
	if extras := list(parts[2]); extras != "" {
		normal += "[" + extras + "]"
	}
	normal += list(parts[4])
	if parts[3] != "" {
		normal += " @ " + parts[3]
	}
	if parts[5] != "" {
		normal += " ; " + strings.TrimSpace(parts[5])
	}
	return normal, parts[3] != "", nil
}

// parseLocal reads a requirement for a wheel or a source archive of this machine's.
func parseLocal(text string, locate locator) (string, error) {
	parts := localRequirement().FindStringSubmatch(text)
	if parts == nil || !isLocal(parts[2]) {
		return "", errLocal
	}
	file := distribution().FindStringSubmatch(filepath.Base(localPath(parts[2])))
	if file == nil {
		return "", errLocal
	}
	normal, err := locate.url(parts[2])
	name := parts[1]
	if name == "" && parts[3] != "" {
		name = file[1] + parts[3]
	}
	if name != "" {
		normal = name + " @ " + normal
	}
	if parts[4] != "" {
		normal += " ; " + parts[4]
	}
	return normal, err
}

var shortOptions = map[string]string{"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-i": "--index-url", "-f": "--find-links"}

// splitOption gives an option its long name.
func splitOption(line string) (name, value string) {
	if long, ok := shortOptions[line[:min(2, len(line))]]; ok {
		return long, strings.TrimSpace(line[2:])
	}
	if i := strings.IndexAny(line, "= "); i >= 0 {
		return line[:i], strings.TrimSpace(line[i+1:])
	}
	return line, ""
}

// parseOption passes those that choose among packages. Naming a host in one does not let the installer reach it.
func parseOption(line string, locate locator) (string, error) {
	switch name, value := splitOption(line); name {
	case "--pre", "--prefer-binary", "--require-hashes", "--no-index":
		if value == "" {
			return name, nil
		}
	case "--only-binary", "--no-binary", "--only-final", "--all-releases", "--trusted-host":
		if value != "" && !strings.Contains(value, " ") {
			return name + "=" + value, nil
		}
	case "--index-url", "--extra-index-url", "--find-links":
		if name == "--find-links" && value != "" && isLocal(value) {
			location, err := locate.url(value)
			return name + "=" + location, err
		} else if !bareURL().MatchString(value) {
			return "", errLocal
		}
		return name + "=" + value, nil
	case "--editable":
		return "", errLocal
	}
	return "", errFlag
}
