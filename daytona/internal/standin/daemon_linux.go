package standin

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
)

const (
	daemonName  = "daytona-stand-in"
	withCgroups = "cgroups"
	ready       = "ready"
)

// Token is in the environment of all that the daemon starts, as a vendor's secret may be.
const Token = "canary-of-the-vendor"

// DaemonAddr is where Daytona's daemon also serves the inside of its sandbox, with no key.
const DaemonAddr = "127.0.0.1:2280"

// Main must be called first by a program that has a Server. It returns unless this process is a sandbox's daemon.
func Main() {
	if os.Args[0] != daemonName {
		return
	}
	socket := os.NewFile(3, "")
	listener, err := net.FileListener(socket)
	if err = errors.Join(err, socket.Close()); err == nil {
		err = snapshots[os.Args[1]].enter(os.Args[2], slices.Contains(os.Args, withCgroups))
	}
	var inside net.Listener
	if err == nil {
		inside, err = net.Listen("tcp", DaemonAddr)
	}
	if err != nil {
		fmt.Print(err)
		os.Exit(1)
	}
	for name, value := range map[string]string{"PATH": "/usr/local/bin:/usr/bin:/bin:/opt/snapshot/bin", "HOME": "/home/" + user, "DAYTONA_TOKEN": Token} {
		os.Setenv(name, value)
	}
	fmt.Print(ready)
	os.Stdout.Close()

	var routes http.ServeMux
	all := &terminals{shell: "bash", byID: map[string]*terminal{}}
	if snapshots[os.Args[1]].zsh {
		all.shell = "zsh"
	}
	routes.HandleFunc("POST /files/bulk-upload", upload)
	routes.HandleFunc("POST /process/execute", execute)
	routes.HandleFunc("POST /process/pty", all.create)
	routes.HandleFunc("GET /process/pty/{id}/connect", all.connect)
	go func() { _ = http.Serve(listener, &routes) }()
	go func() { _ = http.Serve(inside, &routes) }()
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}

// upload takes pairs of parts: files[N].path, and then files[N].file.
func upload(w http.ResponseWriter, r *http.Request) {
	parts, err := r.MultipartReader()
	for paths := map[string]string{}; err == nil; {
		part, ended := parts.NextPart()
		if errors.Is(ended, io.EOF) {
			answer(w, http.StatusOK, struct{}{})
			return
		} else if err = ended; err != nil {
			break
		}
		switch entry, field, _ := strings.Cut(part.FormName(), "."); {
		case strings.HasPrefix(entry, "files[") && field == "path":
			text, _ := io.ReadAll(part)
			paths[entry] = string(text)
		case field == "file" && paths[entry] != "":
			err = store(paths[entry], part)
		default:
			err = fmt.Errorf("the part %s has no path", part.FormName())
		}
	}
	answer(w, http.StatusBadRequest, map[string][]string{"errors": {err.Error()}})
}

func store(name string, content io.Reader) error {
	if err := os.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	f, err := os.Create(name)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Close())
}

func execute(w http.ResponseWriter, r *http.Request) {
	var request struct{ Command, Cwd string }
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
		return
	}
	cmd := exec.CommandContext(r.Context(), "bash", "-c", request.Command)
	cmd.Dir = request.Cwd
	out, _ := cmd.CombinedOutput()
	answer(w, http.StatusOK, map[string]any{"exitCode": cmd.ProcessState.ExitCode(), "result": string(out)})
}
