// Command agent is a whole agent loop. It lets a model behind any
// OpenAI-compatible endpoint analyse a CSV file in a sandbox, prints the answer
// and saves the charts.
//
//	make build
//	export SABLE_GUEST=$PWD/bin/sable-guest OPENAI_API_KEY=...
//	go run ./examples/agent -model MODEL examples/agent/sales.csv
package main

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/sable/sable"
	"github.com/sable/sable/native"
	"github.com/sable/sable/tools"
)

const maxTurns = 20

type agent struct {
	model    endpoint
	csv      string
	question string
	python   string
	charts   string // the folder to save them in
	vision   bool
}

func main() {
	a := agent{model: endpoint{key: os.Getenv("OPENAI_API_KEY")}}
	flag.StringVar(&a.model.url, "url", cmp.Or(os.Getenv("OPENAI_BASE_URL"), "https://api.openai.com/v1"), "the endpoint's base `URL`")
	flag.StringVar(&a.model.name, "model", "", "the model's `name`")
	flag.StringVar(&a.question, "ask", "Summarise the data, and chart its main trend.", "the `question`")
	flag.StringVar(&a.python, "python", "", "`path` of a Python with pandas and matplotlib (default the system's)")
	flag.StringVar(&a.charts, "out", ".", "the `folder` for charts")
	flag.BoolVar(&a.vision, "vision", false, "show the charts to the model too")
	flag.Parse()
	log.SetFlags(0)
	a.csv = flag.Arg(0)
	if flag.NArg() != 1 || a.model.name == "" {
		log.Fatal("usage: agent -model NAME [flags] FILE.csv; -help lists the flags")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := a.run(ctx, os.Stdout)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func (a *agent) run(ctx context.Context, stdout io.Writer) (err error) {
	// The code sees this one file, read-only, and has no network.
	set := tools.New(native.New(), sable.Spec{Python: a.python, Mounts: []sable.Mount{{Host: a.csv, Guest: "/data/input.csv"}}})
	defer func() { err = errors.Join(err, set.Close()) }()
	definitions, err := set.Definitions(ctx)
	if err != nil {
		return err
	}
	var offered []json.RawMessage
	for _, d := range definitions {
		offered = append(offered, d.OpenAI())
	}

	messages := []any{
		object{"role": "system", "content": "You analyse /data/input.csv with the tools. Draw charts with matplotlib; the user sees them."},
		object{"role": "user", "content": a.question},
	}
	for range maxTurns {
		reply, err := a.model.complete(ctx, messages, offered)
		if err != nil {
			return err
		}
		if len(reply.ToolCalls) == 0 {
			_, err := fmt.Fprintln(stdout, printable(reply.Content))
			return err
		}
		messages = append(messages, reply.raw)
		var pictures []object
		for _, call := range reply.ToolCalls {
			log.Printf("%q %.200q", call.Function.Name, call.Function.Arguments)
			// A mistake of the model's is not an error here: it comes back as text to act on.
			out, err := set.Call(ctx, call.Function.Name, json.RawMessage(call.Function.Arguments))
			if err != nil {
				return err
			}
			messages = append(messages, object{"role": "tool", "tool_call_id": call.ID, "content": out.Text})
			for _, image := range out.Images {
				if err := a.save(image); err != nil {
					return err
				}
				url := "data:" + image.MIMEType + ";base64," + base64.StdEncoding.EncodeToString(image.Data)
				pictures = append(pictures, object{"type": "image_url", "image_url": object{"url": url}})
			}
		}
		if a.vision && len(pictures) > 0 { // a tool's message can hold only text
			messages = append(messages, object{"role": "user", "content": pictures})
		}
	}
	return fmt.Errorf("the model gave no answer in %d turns", maxTurns)
}

// save writes a chart under a name that no file has yet.
func (a *agent) save(image tools.Image) error {
	if err := os.MkdirAll(a.charts, 0o755); err != nil {
		return err
	}
	file, err := os.CreateTemp(a.charts, "chart-*."+strings.TrimPrefix(image.MIMEType, "image/"))
	if err != nil {
		return err
	}
	_, err = file.Write(image.Data)
	log.Print("saved ", filepath.Clean(file.Name()))
	return errors.Join(err, file.Close())
}

// printable drops the control characters with which an answer could command the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, text)
}
