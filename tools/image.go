package tools

import (
	"bytes"
	"fmt"
	"image/jpeg"
	"image/png"

	"github.com/sable/sable/internal/base/bytesize"
)

// Model APIs refuse a whole request for one image that is too large or is not
// what it claims to be, and MCP clients drop a connection for one huge message.
const (
	maxImages     = 10
	maxImageBytes = 3 << 20 // of all of a call's images together
	maxImageSide  = 8000
)

// imageType reads an image's header. mime is "" for all but a PNG or a JPEG.
func imageType(data []byte) (mime string, width, height int) {
	if c, err := png.DecodeConfig(bytes.NewReader(data)); err == nil {
		return "image/png", c.Width, c.Height
	}
	if c, err := jpeg.DecodeConfig(bytes.NewReader(data)); err == nil {
		return "image/jpeg", c.Width, c.Height
	}
	return "", 0, 0
}

// attach adds an image if a model can take it, and returns the line that stands for it.
func (o *Output) attach(data []byte) string {
	mime, width, height := imageType(data)
	if mime == "" {
		return "(an image that is not a valid PNG or JPEG was left out)"
	}
	total := len(data)
	for _, image := range o.Images {
		total += len(image.Data)
	}
	what := fmt.Sprintf("%s, %dx%d", mime, width, height)
	switch {
	case len(data) > maxImageBytes || max(width, height) > maxImageSide:
		return fmt.Sprintf("(an image was left out: %s; scale it to below %s and %d pixels a side)", what, bytesize.Format(maxImageBytes), maxImageSide)
	case total > maxImageBytes || len(o.Images) == maxImages:
		return fmt.Sprintf("(an image was left out: a call returns at most %d, and %s in all)", maxImages, bytesize.Format(maxImageBytes))
	}
	o.Images = append(o.Images, Image{MIMEType: mime, Data: data})
	return fmt.Sprintf("(image %d: %s)", len(o.Images), what)
}
