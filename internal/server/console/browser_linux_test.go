package console

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sable/sable/internal/testing/testenv"
)

const patience = 2 * time.Minute

// browser is a headless Chromium, driven by its DevTools protocol over a pipe.
type browser struct {
	commands *os.File
	pipe     *os.File
	answers  *bufio.Reader
	last     int
	thrown   []string // what the pages' scripts did not catch
	requests []string
}

func startBrowser(t *testing.T) *browser {
	home := t.TempDir()
	cmd := exec.Command(testenv.Program(t, "chromium"), "--headless", "--remote-debugging-pipe", "--user-data-dir="+home,
		"--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--disable-extensions", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--disable-features=IsolateSandboxedIframes", // so that one session can look into a frame
		"about:blank")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox")
	}
	theirIn, commands, _ := os.Pipe()
	answers, theirOut, _ := os.Pipe()
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{theirIn, theirOut}, &syscall.SysProcAttr{Setpgid: true}
	cmd.Env = append(os.Environ(), "HOME="+home, "TMPDIR="+home, "DBUS_SESSION_BUS_ADDRESS=disabled:", "DBUS_SYSTEM_BUS_ADDRESS=disabled:")
	check(t, cmd.Start())
	theirIn.Close()
	theirOut.Close()
	t.Cleanup(func() {
		defer time.AfterFunc(patience, func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }).Stop()
		commands.Close() // which ends it
		_ = cmd.Wait()
		answers.Close()
		eventually(t, "Chromium's children to let go of its folder", func() bool { return os.RemoveAll(home) == nil })
	})
	return &browser{commands: commands, pipe: answers, answers: bufio.NewReader(answers)}
}

type object = map[string]any

// tab has a session storage of its own, and borrows the key of any other that is open.
type tab struct {
	*browser
	t       *testing.T
	session string
}

func (b *browser) open(t *testing.T, url string) *tab {
	var made struct{ TargetID string }
	(&tab{browser: b, t: t}).must("Target.createTarget", object{"url": "about:blank"}, &made)
	p := b.attach(t, made.TargetID)
	p.must("Page.navigate", object{"url": url}, nil)
	return p
}

// opens returns the tab that act has the browser open.
func (p *tab) opens(act func()) *tab {
	unattached := func() (ids []string) {
		var all struct {
			TargetInfos []struct {
				TargetID, Type, URL string
				Attached            bool
			}
		}
		(&tab{browser: p.browser, t: p.t}).must("Target.getTargets", nil, &all)
		for _, target := range all.TargetInfos {
			if target.Type == "page" && !target.Attached && strings.HasPrefix(target.URL, "http") {
				ids = append(ids, target.TargetID)
			}
		}
		return ids
	}
	act()
	var found []string
	eventually(p.t, "a new tab", func() bool { found = unattached(); return len(found) > 0 })
	return p.attach(p.t, found[0])
}

func (b *browser) attach(t *testing.T, target string) *tab {
	p := &tab{browser: b, t: t}
	var made struct{ SessionID string }
	p.must("Target.attachToTarget", object{"targetId": target, "flatten": true}, &made)
	p.session = made.SessionID
	p.must("Runtime.enable", nil, nil)
	p.must("Network.enable", nil, nil)
	p.must("Emulation.setFocusEmulationEnabled", object{"enabled": true}, nil)
	p.resize(1200, 800)
	t.Cleanup(func() {
		if len(b.thrown) > 0 {
			t.Errorf("the page threw %q", b.thrown)
		}
		b.thrown, b.requests = nil, nil
		_ = (&tab{browser: b, t: t}).send("Target.closeTarget", object{"targetId": target}, nil)
	})
	return p
}

func (p *tab) send(method string, params object, result any) error {
	p.last++
	command := object{"id": p.last, "method": method}
	if params != nil {
		command["params"] = params
	}
	if p.session != "" {
		command["sessionId"] = p.session
	}
	if _, err := p.commands.Write(append(must(json.Marshal(command)), 0)); err != nil {
		return err
	}
	_ = p.pipe.SetReadDeadline(time.Now().Add(patience))
	for {
		text, err := p.answers.ReadBytes(0)
		if err != nil {
			return err
		}
		var m struct {
			ID            int
			Method        string
			Result, Error json.RawMessage
			Params        struct {
				ExceptionDetails json.RawMessage
				Request          struct{ URL string }
			}
		}
		_ = json.Unmarshal(text[:len(text)-1], &m) // other events have other shapes
		switch {
		case m.Method == "Runtime.exceptionThrown":
			p.thrown = append(p.thrown, string(m.Params.ExceptionDetails))
		case m.Method == "Network.requestWillBeSent":
			p.requests = append(p.requests, m.Params.Request.URL)
		case m.ID != p.last:
		case m.Error != nil:
			return fmt.Errorf("%s: %s", method, m.Error)
		case result != nil:
			return json.Unmarshal(m.Result, result)
		default:
			return nil
		}
	}
}

func (p *tab) must(method string, params object, result any) {
	p.t.Helper()
	check(p.t, p.send(method, params, result))
}

func (p *tab) resize(width, height int) {
	p.must("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}, nil)
}

func (p *tab) prefer(scheme string) {
	p.must("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
}

// try returns a script's value as text. The script has $ and $$ for selectors.
func (p *tab) try(script string, options object) (string, error) {
	options["expression"] = "(async ($, $$) => String(await (" + script + ")))(s => document.querySelector(s), s => [...document.querySelectorAll(s)])"
	options["awaitPromise"] = true
	var out struct {
		Result           struct{ Value, Description string }
		ExceptionDetails any
	}
	err := p.send("Runtime.evaluate", options, &out)
	if out.ExceptionDetails != nil {
		err = fmt.Errorf("%s threw %s", script, out.Result.Description)
	}
	return out.Result.Value, err
}

func (p *tab) eval(script string) string {
	p.t.Helper()
	value, err := p.try(script, object{})
	check(p.t, err)
	return value
}

// until waits for a script to give that value.
func (p *tab) until(script, want string) {
	p.t.Helper()
	p.await(script, want, func() object { return object{} })
}

func (p *tab) await(script, want string, options func() object) {
	p.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(25 * time.Millisecond) {
		got, err := p.try(script, options())
		if err == nil && got == want {
			return
		} else if time.Now().After(deadline) {
			p.shoot("failed")
			p.t.Fatalf("%s is %.300q (%v), want %q; the page says:\n%.3000s", script, got, err, want, p.eval("document.body.innerText"))
		}
	}
}

// sees waits for each text to be visible within the first element that matches.
func (p *tab) sees(selector string, texts ...string) {
	p.t.Helper()
	p.until(fmt.Sprintf("%s.filter(text => !$(%q).innerText.includes(text))", must(json.Marshal(texts)), selector), "")
}

// inFrame waits for a script to give that value in the page's first frame.
func (p *tab) inFrame(script, want string) {
	p.t.Helper()
	p.await(script, want, func() object {
		var tree struct {
			FrameTree struct {
				ChildFrames []struct{ Frame struct{ ID string } }
			}
		}
		var world struct{ ExecutionContextID int }
		p.must("Page.getFrameTree", nil, &tree)
		if frames := tree.FrameTree.ChildFrames; len(frames) > 0 {
			_ = p.send("Page.createIsolatedWorld", object{"frameId": frames[0].Frame.ID}, &world) // it may be loading
		}
		return object{"contextId": world.ExecutionContextID}
	})
}

// press takes keys such as "j", "Tab" and "Ctrl+Enter".
func (p *tab) press(keys ...string) {
	for _, key := range keys {
		key, control := strings.CutPrefix(key, "Ctrl+")
		event := object{"type": "keyDown", "key": key, "windowsVirtualKeyCode": map[string]int{"Tab": 9, "Enter": 13, "Escape": 27, "ArrowDown": 40}[key]}
		if control {
			event["modifiers"] = ctrl
		} else if key == "Enter" {
			event["text"] = "\r"
		} else if len(key) == 1 {
			event["text"] = key
		}
		p.must("Input.dispatchKeyEvent", event, nil)
		event["type"] = "keyUp"
		p.must("Input.dispatchKeyEvent", event, nil)
	}
}

func (p *tab) write(text string) { p.must("Input.insertText", object{"text": text}, nil) }

// reach presses Tab until an element that matches has the focus.
func (p *tab) reach(selector string) {
	p.t.Helper()
	p.until(fmt.Sprintf("$(%q).checkVisibility()", selector), "true")
	for range 200 {
		if p.eval(fmt.Sprintf("document.activeElement.matches(%q)", selector)) == "true" {
			return
		}
		p.press("Tab")
	}
	p.t.Fatalf("Tab never reaches %s", selector)
}

func (p *tab) use(selector string) {
	p.t.Helper()
	p.reach(selector)
	p.press("Enter")
}

// ctrl is the modifier of a key or a click.
const ctrl = 2

// click uses the pointer on the first element that matches.
func (p *tab) click(selector string, modifiers int) {
	p.t.Helper()
	p.until(fmt.Sprintf("$(%q).checkVisibility()", selector), "true")
	var x, y float64
	must(fmt.Sscanf(p.eval(fmt.Sprintf(`(e => (e.scrollIntoView({block: "center"}), e = e.getBoundingClientRect(), [e.x + e.width / 2, e.y + e.height / 2]))($(%q))`, selector)), "%f,%f", &x, &y))
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		p.must("Input.dispatchMouseEvent", object{"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1, "modifiers": modifiers}, nil)
	}
}

func (p *tab) reload() {
	p.eval("[window.old = true, location.reload()]")
	p.until("window.old", "undefined")
}

// shootWidths is shoot for a phone, for the narrowest table and for a desktop. At none of them may anything lie beside the screen.
func (p *tab) shootWidths(name string) {
	p.t.Helper()
	for _, width := range []int{360, 1110, 1200} {
		p.resize(width, 800)
		p.until(`$$("body *").filter(e => e.checkVisibility() && e.getBoundingClientRect().right > innerWidth + 1).map(e => e.outerHTML)`, "")
		p.shoot(fmt.Sprint(name, "-", width))
	}
}

func (p *tab) visit(hash string) { p.eval(fmt.Sprintf("location.hash = %q", hash)) }

// shoot saves the page in light and in dark, if SABLE_TEST_SCREENSHOTS names a folder.
func (p *tab) shoot(name string) {
	dir := os.Getenv("SABLE_TEST_SCREENSHOTS")
	if dir == "" {
		return
	}
	width := must(strconv.Atoi(p.eval("innerWidth")))
	p.resize(width, min(must(strconv.Atoi(p.eval("document.body.scrollHeight"))), 3000))
	defer p.resize(width, 800)
	for _, scheme := range []string{"dark", "light"} {
		var shot struct{ Data []byte }
		p.prefer(scheme)
		p.must("Page.captureScreenshot", nil, &shot)
		check(p.t, os.WriteFile(filepath.Join(dir, name+"-"+scheme+".png"), shot.Data, 0o600))
	}
}
