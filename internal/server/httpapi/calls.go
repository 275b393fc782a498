package httpapi

import (
	"encoding/json"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/tools"
)

type toolsQuery struct {
	Format string `query:"format" enum:"openai,anthropic" default:"openai"`
}

func (s *Server) addCallRoutes() {
	answer(s, streamable(s.operation("POST /v1/run", "run", "Run a script in a fresh sandbox")), s.run)
	answer(s, streamable(s.operation("POST "+sandboxPath+"/run", "runCell", "Run code in the sandbox's stateful interpreter. With script, stdin or args, the code runs as a script in a new process.")), s.runCell)
	answer(s, streamable(s.operation("POST "+sandboxPath+"/exec", "exec", "Run a command")), s.exec)
	answer(s, s.operation("GET "+sandboxPath+"/tools", "listTools", "Describe the agent tools"), func(x *exchange, in *toolsQuery) (*api.Tools, error) {
		definitions, err := x.sandbox.Definitions(x.ctx())
		form, list := tools.Definition.OpenAI, &api.Tools{}
		if in.Format == "anthropic" {
			form = tools.Definition.Anthropic
		}
		for _, d := range definitions {
			list.Tools = append(list.Tools, form(d))
		}
		return list, err
	})
	answer(s, s.operation("POST "+sandboxPath+"/tools", "callTool", "Run a model's tool call. A model's mistake sets is_error, and is not a 4xx."), callTool)
}

func (s *Server) run(x *exchange, in *body[api.Run]) (*sable.Result, error) {
	request, err := config.ParseRun(&in.Body)
	if err != nil {
		return nil, err
	}
	return s.call(x, &request.Script.Options, func() (*sable.Result, error) { return s.Service.Run(x.ctx(), x.caller, request) })
}

func (s *Server) runCell(x *exchange, in *body[api.Cell]) (*sable.Result, error) {
	cell := &in.Body
	code, err := cell.ToCode()
	if err != nil {
		return nil, err
	}
	files, err := parseCall(&code.Options, cell.Limits, cell.Env, cell.Files)
	if err != nil {
		return nil, err
	}
	code.User = cell.User
	run := x.sandbox.RunScript
	if !cell.Script && code.Stdin == nil && len(code.Args) == 0 {
		run, code.Args, code.Interpreter = x.sandbox.RunCell, nil, cell.Interpreter
	}
	return s.call(x, &code.Options, func() (*sable.Result, error) { return run(x.ctx(), code, files) })
}

func (s *Server) exec(x *exchange, in *body[api.Exec]) (*sable.Result, error) {
	command, files, err := parseExec(&in.Body)
	if err != nil {
		return nil, err
	}
	return s.call(x, &command.Options, func() (*sable.Result, error) {
		if line := in.Body.Command; line != "" {
			return x.sandbox.RunScript(x.ctx(), sable.Code{Language: sable.Bash, Source: line, Options: command.Options}, files)
		}
		return x.sandbox.Exec(x.ctx(), command, files)
	})
}

// parseExec leaves a shell line to its caller.
func parseExec(in *api.Exec) (command sable.Command, files []config.File, err error) {
	if (in.Command == "") == (len(in.Argv) == 0) {
		return command, nil, errdefs.Invalidf(`give one of "command", a shell line, and "argv", a program with its arguments`)
	}
	command.Argv, command.User, command.Dir, command.Collect = in.Argv, in.User, in.Workdir, in.Collect
	if command.Stdin, err = in.Reader(); err == nil {
		files, err = parseCall(&command.Options, in.Limits, in.Env, in.Files)
	}
	return command, files, err
}

// parseCall reads the fields that cells and commands share into options, and returns the files.
func parseCall(options *sable.Options, limits api.CallLimits, env map[string]string, files []api.File) ([]config.File, error) {
	asked, err := config.ParseLimits(api.Limits{CallLimits: limits})
	if err != nil {
		return nil, err
	}
	options.Timeout, options.CPUTime, options.Env = asked.Timeout, asked.CPUTime, env
	return config.ParseFiles(files)
}

// callTool also takes the arguments in a string, as OpenAI's API gives them.
func callTool(x *exchange, in *body[api.ToolCall]) (*api.ToolOutput, error) {
	arguments, text := in.Body.Arguments, ""
	if json.Unmarshal(arguments, &text) == nil {
		arguments = json.RawMessage(strings.TrimSpace(text))
	}
	if len(arguments) == 0 {
		arguments = json.RawMessage("{}")
	}
	out, err := x.sandbox.Tools.Call(x.ctx(), in.Body.Name, arguments)
	if err != nil {
		return nil, err
	}
	answer := &api.ToolOutput{Text: out.Text, IsError: out.IsError, Result: out.Result, URL: out.URL, Images: []api.Image{}}
	for _, image := range out.Images {
		answer.Images = append(answer.Images, api.Image(image))
	}
	return answer, nil
}
