package tools

import (
	"bytes"
	"errors"
	"fmt"
	"image/jpeg"
	"image/png"

	"github.com/sable/sable/internal/base/bytesize"
)

// Model APIs refuse a whole request for one image that is too large or is not
// what it claims to be, and MCP clients drop a connection for one huge message.
const (
	maxImages     = 10
	maxImageBytes = 3 << 20  // of all of a call's images together
	maxImageSide  = 2000     // Anthropic's limit, once a conversation holds more than 20
	maxImageFile  = 32 << 20 // of a file that is read to be scaled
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

// attach adds an image, scaled down if a model could not take it, and returns the line that stands for it.
func (o *Output) attach(data []byte) string {
	mime, width, height := imageType(data)
	if mime == "" {
		return "(an image that is not a valid PNG or JPEG was left out)"
	}
	noRoom := fmt.Sprintf("(an image was left out: a call returns at most %d, and %s in all)", maxImages, bytesize.Format(maxImageBytes))
	if len(o.Images) == maxImages {
		return noRoom
	}
	what := fmt.Sprintf("%s, %dx%d", mime, width, height)
	if len(data) > maxImageBytes || max(width, height) > maxImageSide {
		var err error
		if len(data) > maxImageFile {
			err = errTooCostly
		} else {
			data, err = o.scale(data)
		}
		if errors.Is(err, errTooCostly) {
			return fmt.Sprintf("(an image was left out: %s; %v, so scale it to %d pixels a side)", what, errTooCostly, maxImageSide)
		} else if err != nil {
			return fmt.Sprintf("(an image was left out: %s; it cannot be decoded: %v)", what, err)
		}
		from := fmt.Sprintf("%dx%d", width, height)
		mime, width, height = imageType(data)
		what = fmt.Sprintf("%s, %dx%d, reduced from %s", mime, width, height, from)
	}
	total := len(data)
	for _, image := range o.Images {
		total += len(image.Data)
	}
	if total > maxImageBytes {
		return noRoom
	}
	o.Images = append(o.Images, Image{MIMEType: mime, Data: data})
	return fmt.Sprintf("(image %d: %s)", len(o.Images), what)
}
