// Command typecheck checks that the packages named by its arguments, and all of this module that they import,
// would compile for $GOOS and $GOARCH. It takes seconds, where building their dependencies takes a minute.
package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"log"
	"os"
	"strings"

	"golang.org/x/tools/go/packages"
)

func main() {
	module, err := os.Getwd()
	if err != nil {
		log.Fatal(err)
	}
	// Only the declarations of other modules matter. The errors that this causes in them are ignored below.
	parse := func(files *token.FileSet, name string, source []byte) (*ast.File, error) {
		file, err := parser.ParseFile(files, name, source, parser.SkipObjectResolution)
		if err == nil && !strings.HasPrefix(name, module+"/") {
			for _, declaration := range file.Decls {
				if function, ok := declaration.(*ast.FuncDecl); ok {
					function.Body = nil
				}
			}
		}
		return file, err
	}
	mode := packages.NeedImports | packages.NeedDeps | packages.NeedTypes | packages.NeedModule
	roots, err := packages.Load(&packages.Config{Mode: mode, ParseFile: parse}, os.Args[1:]...)
	if err != nil {
		log.Fatal(err)
	}
	status := 0
	for p := range packages.Postorder(roots) {
		for _, problem := range p.Errors {
			if problem.Kind != packages.TypeError || p.Module != nil && p.Module.Main {
				fmt.Fprintln(os.Stderr, problem)
				status = 1
			}
		}
	}
	os.Exit(status)
}
