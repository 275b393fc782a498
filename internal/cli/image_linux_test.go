package cli

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/host/image/imagetest"
)

// These commands need no guest, so the test binary can stand in for sable.
func init() {
	if os.Args[0] == "sable-image-test" {
		os.Exit(Main())
	}
}

func imageProcess(t *testing.T, args string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", strings.Fields("image "+args)...)
	cmd.Args[0] = "sable-image-test"
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	return cmd
}

// wantImageCommand runs `sable image`, and matches stdout and stderr against patterns.
func wantImageCommand(t *testing.T, stdin []byte, args string, status int, stdout, stderr string) []byte {
	t.Helper()
	var out, errOut bytes.Buffer
	cmd := imageProcess(t, args)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(stdin), &out, &errOut
	err := cmd.Run()
	if cmd.ProcessState.ExitCode() != status || !regexp.MustCompile(stdout).Match(out.Bytes()) || !regexp.MustCompile(stderr).Match(errOut.Bytes()) {
		t.Fatalf("image %s: got %v, %q, %q; want %d, %q, %q", args, err, &out, &errOut, status, stdout, stderr)
	}
	return out.Bytes()
}

func TestImageCommands(t *testing.T) {
	t.Setenv("SABLE_HOME", t.TempDir())
	t.Chdir(t.TempDir())
	root := imagetest.Tar("usr/a=123")
	if err := os.WriteFile("root.tar", root, 0o600); err != nil {
		t.Fatal(err)
	}
	img := imagetest.Image(root, imagetest.Tar("b"))
	digest, _ := img.Digest()
	ref := imagetest.NewRegistry(t, nil).Push("app:1", img)

	wantImageCommand(t, nil, "ls --json", 0, `^\[\]\n$`, `^$`)
	wantImageCommand(t, nil, "pull "+ref, 0, "^"+ref+" "+digest.String()+"\n$", `^(pulling [^\r\x1b]+\n){2}.* 2/2 layers`)
	wantImageCommand(t, nil, "import root.tar file", 0, `^file:latest sha256:\w{64}\n$`, `^$`)
	wantImageCommand(t, root, "import - piped:2", 0, `^piped:2 `, `^$`)
	wantImageCommand(t, nil, "ls", 0, `^NAME .*\n`+ref+` +`+digest.Hex[:12]+` +3B .*\nfile:latest .*\npiped:2 .*\n$`, `^$`)

	store, err := image.Default()
	if err != nil {
		t.Fatal(err)
	}
	imageRef, err := store.Acquire(ref)
	if err != nil {
		t.Fatal(err)
	}
	defer imageRef.Release()
	wantImageCommand(t, nil, "rm absent file "+ref+" piped:2", 125, `^$`, `no such image: absent.*in use by a sandbox`)
	var left []map[string]any
	if err := json.Unmarshal(wantImageCommand(t, nil, "ls --json", 0, `"env":\["A=b"\]`, `^$`), &left); err != nil || len(left) != 1 || left[0]["name"] != ref {
		t.Fatalf("got %v, %v", left, err)
	}
	imageRef.Release()
	wantImageCommand(t, nil, "rm "+ref, 0, `^$`, `^$`)
	wantImageCommand(t, nil, "ls", 0, `^NAME .*\n$`, `^$`)
}

func TestImageExportAndPush(t *testing.T) {
	t.Setenv("SABLE_HOME", t.TempDir())
	t.Chdir(t.TempDir())
	ref := imagetest.NewRegistry(t, nil).Host + "/app:1"
	wantImageCommand(t, imagetest.Tar("0700 7:7 usr/"), "import - app:1", 0, `^app:1 `, `^sable: uid 7 owns all`)
	archive := wantImageCommand(t, nil, "export app:1", 0, `oci-layout`, `^$`)
	wantImageCommand(t, nil, "export app:1 -o app.tar", 0, `^$`, `^$`)
	wantImageCommand(t, nil, "export absent -o app.tar", 125, `^$`, `no such image`)
	wantImageCommand(t, nil, "export app:1 -o /dev/stdout", 0, `oci-layout`, `^$`)
	files, _ := os.ReadDir(".")
	if saved, err := os.ReadFile("app.tar"); !bytes.Equal(saved, archive) || len(files) != 1 {
		t.Fatalf("the file is not the archive, or is not alone: %v, %v", err, files)
	}
	if out, err := exec.Command("tar", "-xf", "app.tar").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	wantImageCommand(t, nil, "import . "+ref, 0, "^"+ref, `cannot enter /usr`)
	pushed := wantImageCommand(t, nil, "push app:1 "+ref, 0, "^"+ref+` sha256:\w{64}\n$`, `pushing app:1: 1/1 layers`)
	wantImageCommand(t, nil, "push "+ref, 0, "^"+string(pushed)+"$", `pushing`)
	wantImageCommand(t, nil, "pull "+ref, 0, "^"+string(pushed)+"$", `pulling`)
	wantImageCommand(t, nil, "push app:1 "+ref+"@"+strings.Fields(string(pushed))[1], 125, `^$`, `a new digest`)
}

func TestImageCommandsRefuseBadInput(t *testing.T) {
	t.Setenv("SABLE_HOME", t.TempDir())
	for args, message := range map[string]string{
		"fetch":                "not a command",
		"pull":                 "write `sable image pull REF`",
		"rm":                   "write `sable image rm NAME",
		"pull Upper":           "not an image name",
		"import - host":        "choose another name",
		"import - x":           "not a tar archive",
		"import absent.tar x":  "absent.tar: no such file",
		"export x -o no/x.tar": "cannot write no/x.tar: no such file",
		"import . x":           "tar -C . -c",
	} {
		wantImageCommand(t, []byte("text"), args, 125, `^$`, "^sable: .*"+message)
	}
}

func TestInterruptedImagePullCleansUp(t *testing.T) {
	home := t.TempDir()
	t.Setenv("SABLE_HOME", home)
	img := imagetest.Image(imagetest.Tar("a"))
	manifest, _ := img.Manifest()
	asked := make(chan struct{}, 1)
	reg := imagetest.NewRegistry(t, func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		if !strings.HasSuffix(r.URL.Path, manifest.Layers[0].Digest.Hex) {
			registry.ServeHTTP(w, r)
			return
		}
		asked <- struct{}{}
		<-r.Context().Done()
	})
	cmd := imageProcess(t, "pull "+reg.Push("app", img))
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	select {
	case err := <-ended:
		t.Fatalf("the pull ended by itself: %v", err)
	case <-asked:
	}
	_ = cmd.Process.Signal(os.Interrupt)
	if err := <-ended; cmd.ProcessState.ExitCode() != 130 {
		t.Errorf("got %v, want exit status 130", err)
	}
	if left, _ := filepath.Glob(home + "/images/*/*"); len(left) > 0 {
		t.Errorf("the pull left %q", left)
	}
}

func TestPullProgressRedrawsOneLineOnATerminal(t *testing.T) {
	var out strings.Builder
	p := transferProgress{out: &out, terminal: true, verb: "pulling", ref: "x"}
	p.report(image.Progress{TotalBytes: 2048, TotalLayers: 1})
	p.report(image.Progress{Bytes: 2048, TotalBytes: 2048, Layers: 1, TotalLayers: 1})
	p.finish()
	if want := "\rpulling x: 0/1 layers, 0B of 2KiB\x1b[K\rpulling x: 1/1 layers, 2KiB of 2KiB\x1b[K\n"; out.String() != want {
		t.Errorf("got %q, want %q", &out, want)
	}
}
