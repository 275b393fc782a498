package tools_test

import (
	"testing"

	"github.com/sable/sable"
)

func TestAModelIsToldOfAPictureThatItCannotSee(t *testing.T) {
	a := newAgent(t, sable.Spec{})
	const remedy = "; to see a picture, display a PNG or a JPEG, or draw it with Matplotlib)"
	is(t, a.python("from IPython.display import HTML, SVG\nSVG('<svg/>')"),
		"(you cannot see this display, which is image/svg+xml"+remedy+"\n<IPython.display.SVG object>")
	is(t, a.python("HTML('<h1>Map</h1><script>draw(1 < 2)</script>')"),
		"(you cannot see this display, which is text/html"+remedy+"\n<IPython.display.HTML object>\nMap")
	is(t, a.python("HTML('<b>bold</b>')"), "<b>bold</b>")
	is(t, a.python("display({'text/plain': 'Model()', 'text/html': '<script></script>'}, raw=True)"), "[displayed]\nModel()")
}
