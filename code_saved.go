package sable

import (
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/textfile"
)

// decode makes a script that was saved with a byte order mark one that its interpreter reads, and
// refuses one that it would misread. A script that runs in place is read by the interpreter as it is.
func (code *Code) decode(inPlace bool) error {
	saved := code.Source
	code.Source = textfile.Decode(saved)
	switch marked := strings.HasPrefix(saved, "\ufeff"); {
	case inPlace && marked && code.Language == Bash:
		return errdefs.Invalidf("the script starts with a byte order mark, which Bash reads as part of a command; save it as UTF-8 without one")
	case inPlace && !marked && code.Source != saved:
		return errdefs.Invalidf("the script is saved as UTF-16, which its interpreter cannot read; save it as UTF-8")
	}
	if code.Language == Bash && code.hasCarriageReturns() {
		return errdefs.Invalidf("the script has CRLF or CR line ends, and Bash would read each CR as part of a word; save it with LF line ends")
	}
	return nil
}

// hasCarriageReturns passes those after the first line if they may be data: in code that
// was typed, in a here-document, or in an archive that the script unpacks from itself.
func (code *Code) hasCarriageReturns() bool {
	first, rest, _ := strings.Cut(code.Source, "\n")
	if code.File == "" {
		return strings.HasSuffix(first, "\r")
	}
	return strings.Contains(first, "\r") || strings.Contains(rest, "\r\n") && !strings.Contains(code.Source, "<<") && !strings.Contains(rest, "\x00")
}
