package hosts_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
)

type object = map[string]any

// call is a tool call that the model makes.
type call struct {
	tool      string
	arguments object
}

// answer is what reached the model for a call.
type answer struct {
	text   string
	images [][]byte
}

// model is a mock of a model's API. It makes its calls one by one, and then ends its turn.
type model struct {
	calls []call
	// scripts has it call tools from JavaScript, as Codex's newer models do.
	scripts bool

	mu      sync.Mutex
	first   string // its first request
	answers []answer
}

// block is a part of a message, or an item of the input, in either API.
type block struct {
	Type, Text      string
	Content, Output blocks
	ImageURL        string `json:"image_url"`
	Source          struct{ Data string }
}

// blocks may be written as one string.
type blocks []block

func (b *blocks) UnmarshalJSON(data []byte) error {
	var text string
	if json.Unmarshal(data, &text) == nil {
		*b = blocks{{Text: text}}
		return nil
	}
	return json.Unmarshal(data, (*[]block)(b))
}

func (b blocks) answer() (a answer) {
	for _, part := range b {
		a.text += part.Text
		if _, data, _ := strings.Cut(part.ImageURL, ","); data+part.Source.Data != "" {
			a.images = append(a.images, must(base64.StdEncoding.DecodeString(data+part.Source.Data)))
		}
	}
	return a
}

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	reply := map[string]func(sender){"/v1/responses": m.replyAsOpenAI, "/v1/messages": m.replyAsAnthropic}[r.URL.Path]
	body, _ := io.ReadAll(r.Body)
	var request struct{ Input, Messages blocks }
	if reply == nil || json.Unmarshal(body, &request) != nil {
		http.Error(w, "the mock does not know this request", http.StatusBadRequest)
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.first == "" {
		m.first = string(body)
	}
	m.answers = nil
	for _, item := range request.Input {
		if strings.HasSuffix(item.Type, "_call_output") {
			a := item.Output.answer()
			if _, rest, ok := strings.Cut(a.text, "\nOutput:"); ok { // Codex begins with the time that it took
				a.text = strings.TrimPrefix(rest, "\n")
			}
			m.answers = append(m.answers, a)
		}
	}
	for _, message := range request.Messages {
		for _, part := range message.Content {
			if part.Type == "tool_result" {
				m.answers = append(m.answers, part.Content.answer())
			}
		}
	}
	w.Header().Set("Content-Type", "text/event-stream")
	reply(func(event string, fields object) {
		fields["type"] = event
		fmt.Fprintf(w, "event: %s\ndata: %s\n\n", event, must(json.Marshal(fields)))
	})
}

type sender func(event string, fields object)

// next returns the call to make now. Its tool is "" after the last.
func (m *model) next() (id, tool, arguments string) {
	n := len(m.answers)
	if id = fmt.Sprint("call_", n); n >= len(m.calls) {
		return id, "", ""
	}
	return id, m.calls[n].tool, string(must(json.Marshal(m.calls[n].arguments)))
}

// script passes on all of a result.
const script = `// @exec: {"yield_time_ms": 120000}
const result = await tools.mcp__sable__%s(%s);
for (const part of result.content) part.type == "image" ? image(part) : text(part.text);
if (result.structuredContent) text(result.structuredContent);`

func (m *model) replyAsOpenAI(send sender) {
	id, tool, arguments := m.next()
	item := object{"type": "function_call", "call_id": id, "namespace": "mcp__sable", "name": tool, "arguments": arguments}
	if tool == "" {
		item = object{"type": "message", "role": "assistant", "content": []object{{"type": "output_text", "text": "done"}}}
	} else if m.scripts {
		item = object{"type": "custom_tool_call", "call_id": id, "name": "exec", "input": fmt.Sprintf(script, tool, arguments)}
	}
	send("response.created", object{"response": object{"id": id}})
	send("response.output_item.done", object{"item": item})
	send("response.completed", object{"response": object{"id": id}})
}

func (m *model) replyAsAnthropic(send sender) {
	id, tool, arguments := m.next()
	start, delta, stop := object{"type": "text", "text": ""}, object{"type": "text_delta", "text": "done"}, "end_turn"
	if tool != "" {
		if tool != "Bash" { // Claude Code's own
			tool = "mcp__sable__" + tool
		}
		start = object{"type": "tool_use", "id": id, "name": tool, "input": object{}}
		delta, stop = object{"type": "input_json_delta", "partial_json": arguments}, "tool_use"
	}
	usage := object{"input_tokens": 1, "output_tokens": 1}
	send("message_start", object{"message": object{"id": "msg_" + id, "type": "message", "role": "assistant", "model": "mock", "content": []object{}, "usage": usage}})
	send("content_block_start", object{"index": 0, "content_block": start})
	send("content_block_delta", object{"index": 0, "delta": delta})
	send("content_block_stop", object{"index": 0})
	send("message_delta", object{"delta": object{"stop_reason": stop}, "usage": usage})
	send("message_stop", object{})
}
