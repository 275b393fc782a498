package tools_test

import (
	"testing"
	"time"

	"github.com/sable/sable"
)

func TestTheModelIsToldOfEarlierOutput(t *testing.T) {
	a := newAgent(t, sable.Spec{})
	a.shell("(until [ -e go ]; do sleep .02; done; echo late; echo failed >&2; echo > done) &")
	a.call("write_file", "path", "go", "content", "")
	for a.call("read_file", "path", "done").IsError {
		time.Sleep(20 * time.Millisecond)
	}
	is(t, a.python("6 * 7"), "42\n[earlier stdout, from outside any call]\nlate\n[earlier stderr, from outside any call]\nfailed")
}

func TestATaskThatBlocksCostsNoVariables(t *testing.T) {
	a := newAgent(t, sable.Spec{})
	a.python(`import asyncio, os, time
async def work():
    while not os.path.exists("go"): await asyncio.sleep(.02)
    print("late"); open("done", "w").close(); time.sleep(500)
x, task = 42, asyncio.create_task(work())`)
	a.call("write_file", "path", "go", "content", "")
	for deadline := time.Now().Add(time.Minute); a.call("read_file", "path", "done").IsError; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the task did not run between cells")
		}
	}
	held, err := a.sandboxes[0].Run(t.Context(), sable.Code{Source: "x = 0", Options: sable.Options{Timeout: 100 * time.Millisecond}})
	if err != nil || held.StateLost || held.Earlier == nil {
		t.Fatalf("got %+v, %v", held, err)
	}
	says(t, a.python("x"), false, "42")
}
