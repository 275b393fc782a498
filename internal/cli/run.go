package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/protocol"
)

func newRun() *cobra.Command {
	var shot oneShot
	var code sable.Code
	cmd := &cobra.Command{
		Use:   "run [flags] (FILE | -c CODE | -) [-- ARG...]",
		Short: "Run code in a fresh sandbox",
		Long:  "Run a script, code given with -c, or code from stdin (-) in a fresh sandbox.\n\n" + exitHelp,
		Example: `  sable run -c 'print(2 + 2)'
  sable run --workspace . --memory 1g analyse.py -- data.csv
  sable run --json --lang javascript -c 'console.log(6 * 7)'`,
		RunE: func(cmd *cobra.Command, args []string) error {
			stdin, err := readCode(cmd, args, &code)
			if err != nil {
				return err
			}
			remote := cmd.Flags().Changed("sandbox")
			if code.Interpreter != "" && (!remote || len(code.Args) > 0) {
				return errors.New("--interpreter is for a cell; give --sandbox and no arguments, or leave it out")
			} else if remote {
				return shot.runRemote(cmd, code, stdin)
			}
			code.Rich, shot.script = shot.json, &code
			return shot.run(cmd, stdin, func(ctx context.Context, sandbox *sable.Sandbox, options sable.Options) (*sable.Result, error) {
				code.Options = options
				return sandbox.RunScript(ctx, code)
			})
		},
	}
	cmd.Flags().StringVarP(&code.Source, "code", "c", "", "the `code` to run")
	cmd.Flags().StringVar((*string)(&code.Language), "lang", "", "the `language`: python, javascript, typescript or bash (default by FILE's extension, else python)")
	cmd.Flags().StringVar(&code.Interpreter, "interpreter", "", "with --sandbox, the `name` of one of the language's interpreters; a named Bash is a shell that lasts")
	shot.register(cmd)
	return cmd
}

// readCode fills in the code from the arguments, and returns what is left as its input.
func readCode(cmd *cobra.Command, args []string, code *sable.Code) (stdin io.Reader, err error) {
	inline, named := cmd.Flags().Changed("code"), len(args)
	if dash := cmd.ArgsLenAtDash(); dash > 0 || dash == 0 && inline {
		named = dash
	} else if dash == 0 {
		named = min(named, 1) // run -- FILE
	}
	code.Args = args[named:]
	switch {
	case inline && named > 0:
		return nil, fmt.Errorf("both -c and the file %q were given; give one, and put the code's arguments after --", args[0])
	case inline:
	case named == 0 || args[0] == "":
		return nil, errors.New("there is no code to run; name a FILE, or pass -c CODE, or - to read it from stdin")
	case named > 1:
		return nil, fmt.Errorf("%q follows the file; put the script's arguments after --", args[1])
	case args[0] == "-":
		source, err := io.ReadAll(io.LimitReader(os.Stdin, protocol.MaxCodeSize+1))
		if err != nil {
			return nil, fmt.Errorf("cannot read the code from stdin: %w; pipe it in, or name a FILE", err)
		}
		code.Source = string(source)
		return nil, nil
	default:
		code.File = args[0]
	}
	return userInput{}, nil
}
