//go:build linux

package main

import (
	_ "embed"
	"errors"
	"strings"
	"time"
)

func init() { benchmarks["llm-sandbox"] = llmSandbox }

//go:embed llmsandbox.py
var llmSandboxClient string

var llmSandboxPackages = []string{"llm-sandbox==0.3.46", "docker==7.2.0"}

// llmSandbox times that library inside a Python that has already imported it, against POST /v1/run.
func llmSandbox(b *bench) (err error) {
	image, err := storedImage()
	if err != nil {
		return err
	}
	peer, stopPeer, err := b.startPeer(llmSandboxClient, llmSandboxPackages, image)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stopPeer()) }()
	server, err := b.serveTemplate("native", "", roomy)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.stop()) }()
	const rest = 100 * time.Millisecond
	in := func(container string) contender {
		return func() (time.Duration, error) {
			defer time.Sleep(rest)
			return peer(container+" "+snippet, strings.TrimSpace(answer))
		}
	}
	times, err := inTurn(25, in("new"), in("reused"), timed(server.runSnippet, rest))
	if err != nil {
		return err
	}
	b.bars[barLLMNew], b.bars[barLLMReused] = median(times[0]), median(times[1])
	b.faster("POST /v1/run, paced", median(times[2]), "llm-sandbox, new container", median(times[0]), 0)
	b.faster("POST /v1/run, paced", median(times[2]), "llm-sandbox, reused container", median(times[1]), 0)
	return nil
}
