package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api/client"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/internal/host/auditlog/records"
	"github.com/sable/sable/internal/host/auditlog/render"
)

func newAuditSave() *cobra.Command {
	var remote bool
	folder := "."
	cmd := &cobra.Command{
		Use:   "save ID",
		Short: "Write the pictures and other displays of a call to files",
		Long: "Write the pictures and other displays of a call, or of all calls of a sandbox, to files, and print their names.\n" +
			"A file that exists is never replaced. HTML, SVG and PDF files are the code's own work, so open them with care.",
		Example: "  sable audit save 4f2a --output plots",
		Args:    oneCallOrSandbox,
		RunE: func(cmd *cobra.Command, args []string) error {
			saved := 0
			err := loggedResults(cmd.Context(), args[0], remote, func(result *sable.Result) error {
				displays := richDisplays(result)
				saved += len(displays)
				if slices.Contains(result.Truncated, "results") {
					say("some displays of call " + result.ID + " were cut or left out")
				}
				return saveDisplays(folder, result.ID, displays)
			})
			if err == nil && saved == 0 {
				err = fmt.Errorf("the log has no picture or other rich display of %s; `sable audit show` prints its text", args[0])
			}
			return reportBroken(err)
		},
	}
	cmd.Flags().VarP(config.Path(&folder), "output", "o", "the `folder` for the files")
	cmd.Flags().BoolVar(&remote, "remote", false, "read the log of the server at SABLE_URL; ID is then a call's whole id")
	return cmd
}

// loggedResults calls each for the results that the local log, or the server's, has of a call or a sandbox.
func loggedResults(ctx context.Context, id string, remote bool, each func(*sable.Result) error) error {
	decode := func(kind string, seq int64, body []byte) error {
		switch kind {
		case records.KindResult:
			var end records.Result
			if err := json.Unmarshal(body, &end); err != nil || end.Result == nil {
				return err
			}
			return each(end.Result)
		case records.KindEarlier: // displays outside any call are named by their record
			var earlier records.Earlier
			if err := json.Unmarshal(body, &earlier); err != nil {
				return err
			}
			return each(&sable.Result{ID: fmt.Sprint("record", seq), Results: earlier.Results})
		}
		return nil
	}
	if !remote {
		return readAuditLog(func(log *auditlog.Reader) error {
			return render.Story(log, id, func(r *auditlog.Record) error { return decode(r.Kind, r.Seq, r.Body) })
		})
	}
	server, err := client.FromEnv()
	if err != nil {
		return err
	}
	page, err := server.Records(ctx, url.Values{"call": {id}, "kind": {records.KindResult}})
	if err != nil || len(page.Records) == 0 {
		return err
	}
	return decode(page.Records[0].Kind, page.Records[0].Seq, page.Records[0].Body)
}

func saveDisplays(folder, call string, displays []sable.Display) error {
	for i, display := range displays {
		extension, content := render.FileOf(display)
		// The id may come from a server, so it must not be able to name another folder.
		name := filepath.Join(folder, fmt.Sprintf("sable-%s-%d.%s", url.QueryEscape(call), i+1, extension))
		if err := os.MkdirAll(folder, 0o777); err != nil {
			return err
		}
		if err := createFile(name, content); err != nil {
			return err
		}
		if _, err := fmt.Println(name); err != nil {
			return err
		}
	}
	return nil
}

// createFile writes a new file. One that already has that content is left as it is.
func createFile(name string, content []byte) error {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		if old, err := os.ReadFile(name); err == nil && bytes.Equal(old, content) {
			return nil
		}
		return fmt.Errorf("%s exists with other content; remove it, or name another folder with --output", name)
	} else if err != nil {
		return err
	}
	_, err = f.Write(content)
	if err = errors.Join(err, f.Close()); err != nil {
		_ = os.Remove(name) // half a picture would stand in the way of the next try
	}
	return err
}
