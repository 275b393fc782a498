// Package indextest is a Python index and an npm registry for tests and benchmarks.
package indextest

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"
)

// Index serves Python packages beneath /simple/ and npm's beneath /npm/. The zero
// value is empty. Archives are written to memory, which cannot fail.
type Index struct {
	// Files, if not empty, is another URL of the index, at which it says that its Python files are.
	Files string
	// Now is the upload time of what is added next. Without one, a Python package is listed only in HTML.
	Now time.Time

	mu        sync.Mutex
	files     map[string][]byte
	links     map[string][]link           // by Python package
	manifests map[string][]map[string]any // by npm package, the latest last
	uploaded  map[string]time.Time        // by file
	downloads map[string]int
}

type link struct{ name, url, sha256 string }

func (x *Index) add(name string, data []byte) {
	if x.files == nil {
		x.files, x.links, x.manifests = map[string][]byte{}, map[string][]link{}, map[string][]map[string]any{}
		x.uploaded, x.downloads = map[string]time.Time{}, map[string]int{}
	}
	x.files[name], x.uploaded[name] = data, x.Now
}

// Add serves a Python distribution that has the given file name.
func (x *Index) Add(name string, data []byte) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.add(name, data)
	project, _, _ := strings.Cut(name, "-")
	project = strings.ToLower(strings.ReplaceAll(project, "_", "-"))
	x.links[project] = append(x.links[project], link{name, x.Files + "/files/" + name, fmt.Sprintf("%x", sha256.Sum256(data))})
}

// Wheel adds one. A file whose name starts with a slash goes in its dist-info.
func (x *Index) Wheel(name, version string, files map[string]string, requires ...string) {
	x.Add(WheelFile(name, version, files, requires...))
}

// WheelFile returns what Wheel would add.
func WheelFile(name, version string, files map[string]string, requires ...string) (file string, data []byte) {
	all := map[string]string{
		"/METADATA": fmt.Sprintf("Metadata-Version: 2.1\nName: %s\nVersion: %s\n", name, version),
		"/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"/RECORD":   "",
	}
	for _, required := range requires {
		all["/METADATA"] += "Requires-Dist: " + required + "\n"
	}
	maps.Copy(all, files)
	for _, file := range slices.Sorted(maps.Keys(all)) {
		if file[0] == '/' {
			file = name + "-" + version + ".dist-info" + file
		}
		all["/RECORD"] += file + ",,\n"
	}
	var b bytes.Buffer
	z := zip.NewWriter(&b)
	for _, file := range slices.Sorted(maps.Keys(all)) {
		header := &zip.FileHeader{Name: file}
		if file[0] == '/' {
			header.Name = name + "-" + version + ".dist-info" + file
		}
		w, _ := z.CreateHeader(header)
		_, _ = io.WriteString(w, all[file])
	}
	_ = z.Close()
	return name + "-" + version + "-py3-none-any.whl", b.Bytes()
}

// Source adds version 1.0 of a package that must be built. The build runs script,
// and the module of the package's name then holds what that left in its variable module.
func (x *Index) Source(name, script string, buildRequires ...string) {
	requires, _ := json.Marshal(append([]string{}, buildRequires...))
	file, data := WheelFile(name, "1.0", nil)
	x.Add(name+"-1.0.tar.gz", tarball(name+"-1.0", map[string]string{
		"pyproject.toml": "[build-system]\nrequires = " + string(requires) + "\nbuild-backend = 'backend'\nbackend-path = ['.']\n",
		"empty.whl":      string(data),
		"backend.py": fmt.Sprintf(`import shutil, zipfile
def build_wheel(folder, *_, **__):
    scope = {}
    exec(%q, scope)
    with zipfile.ZipFile(shutil.copy("empty.whl", folder + "/" + %q), "a") as z: z.writestr(%q, scope["module"])
    return %[2]q
`, script, file, name+".py"),
	}))
}

// NPM adds a package. manifest adds to its package.json, whose version is otherwise 1.0.0.
func (x *Index) NPM(name string, manifest map[string]any, files map[string]string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	whole := map[string]any{"name": name, "version": "1.0.0"}
	maps.Copy(whole, manifest)
	x.add(tarballName(whole), NPMFile(whole, files))
	x.manifests[name] = append(x.manifests[name], whole)
}

// NPMFile returns the archive of an npm package.
func NPMFile(manifest map[string]any, files map[string]string) []byte {
	text, _ := json.Marshal(manifest)
	all := map[string]string{"package.json": string(text)}
	maps.Copy(all, files)
	return tarball("package", all)
}

func tarballName(manifest map[string]any) string {
	return fmt.Sprintf("%s/-/%s-%s.tgz", manifest["name"], path.Base(fmt.Sprint(manifest["name"])), manifest["version"])
}

func tarball(top string, files map[string]string) []byte {
	var b bytes.Buffer
	z := gzip.NewWriter(&b)
	w := tar.NewWriter(z)
	for name, text := range files {
		_ = w.WriteHeader(&tar.Header{Name: top + "/" + name, Mode: 0o644, Size: int64(len(text))})
		_, _ = io.WriteString(w, text)
	}
	_, _ = w.Close(), z.Close()
	return b.Bytes()
}

// Downloads counts the requests for files whose names start with prefix.
func (x *Index) Downloads(prefix string) (count int) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for name, n := range x.downloads {
		if strings.HasPrefix(name, prefix) {
			count += n
		}
	}
	return count
}

func (x *Index) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x.mu.Lock()
	defer x.mu.Unlock()
	switch top, name, _ := strings.Cut(strings.Trim(r.URL.Path, "/"), "/"); {
	case top == "simple" && x.links[name] != nil:
		x.listPython(w, r, name)
	case top == "npm" && x.manifests[name] != nil:
		x.listNPM(w, r, name)
	case x.files[name] != nil:
		x.downloads[name]++
		_, _ = w.Write(x.files[name])
	default:
		http.NotFound(w, r)
	}
}

func (x *Index) listPython(w http.ResponseWriter, r *http.Request, name string) {
	const asJSON = "application/vnd.pypi.simple.v1+json"
	page, files := "<!DOCTYPE html>", []any{}
	for _, l := range x.links[name] {
		page += fmt.Sprintf(`<a href="%s#sha256=%s">%s</a>`, l.url, l.sha256, l.name)
		if uploaded := x.uploaded[l.name]; !uploaded.IsZero() {
			files = append(files, map[string]any{
				"filename": l.name, "url": l.url, "hashes": map[string]string{"sha256": l.sha256}, "upload-time": uploaded.UTC().Format("2006-01-02T15:04:05.000000Z"),
			})
		}
	}
	if len(files) < len(x.links[name]) || !strings.Contains(r.Header.Get("Accept"), asJSON) {
		w.Header().Set("Content-Type", "text/html")
		_, _ = io.WriteString(w, page)
		return
	}
	w.Header().Set("Content-Type", asJSON)
	_ = json.NewEncoder(w).Encode(map[string]any{"meta": map[string]string{"api-version": "1.1"}, "name": name, "files": files})
}

func (x *Index) listNPM(w http.ResponseWriter, r *http.Request, name string) {
	scheme := map[bool]string{false: "http", true: "https"}[r.TLS != nil]
	versions, times, latest := map[string]any{}, map[string]time.Time{}, ""
	for _, manifest := range x.manifests[name] {
		file := tarballName(manifest)
		manifest, latest = maps.Clone(manifest), fmt.Sprint(manifest["version"])
		manifest["dist"] = map[string]string{"tarball": scheme + "://" + r.Host + "/npm/" + file}
		versions[latest] = manifest
		if uploaded := x.uploaded[file]; !uploaded.IsZero() {
			times[latest] = uploaded
		}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(map[string]any{"name": name, "dist-tags": map[string]string{"latest": latest}, "versions": versions, "time": times})
}

// Env returns the variables with which Sable finds the index at url, and none of
// this machine's own configuration. ca is the file that verifies it, if it has TLS.
func Env(url, ca string) map[string]string {
	env := map[string]string{}
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if upper := strings.ToUpper(name); strings.HasPrefix(upper, "PIP_") || strings.HasPrefix(upper, "NPM_CONFIG_") {
			env[name] = ""
		}
	}
	for _, name := range []string{"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "HTTPS_PROXY", "https_proxy"} {
		env[name] = ""
	}
	for _, name := range []string{"PIP_CONFIG_FILE", "npm_config_userconfig", "npm_config_globalconfig", "NETRC"} {
		env[name] = os.DevNull
	}
	env["PIP_INDEX_URL"], env["PIP_CERT"], env["npm_config_registry"], env["npm_config_cafile"] = url+"/simple/", ca, url+"/npm/", ca
	return env
}
