package main

import (
	"encoding/json"
	"errors"

	"github.com/sable/sable/internal/guest/agent"
	"github.com/sable/sable/internal/guest/setup/enclose"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup/enclosemsg"
)

func serveContainer(options agent.Options) error {
	var survey protocol.Survey
	stream, conn, err := receive("0", &survey)
	if err != nil {
		return err
	}
	seen, err := agent.Survey(&survey, &options)
	if err := errors.Join(conn.Answer(seen, err), err); err != nil {
		return err
	}
	return agent.Serve(stream, options)
}

// encloseContainer comes before serveContainer where the root is writable. It runs once
// outside the namespace, and once inside, where it has the argument for enclose.Finish.
func encloseContainer(text, runtime string) error {
	var e enclosemsg.Enclosure
	if err := json.Unmarshal([]byte(text), &e); err != nil {
		return err
	}
	if runtime == "" {
		return enclose.Enter(&e, 0, enclosemsg.Mode, text)
	}
	options, err := enclose.Finish(&e, runtime)
	if err != nil {
		return err
	}
	return serveContainer(options)
}
