package tools

import (
	"bytes"
	"errors"
	"image"
	"image/color"
	"image/jpeg"
	"image/png"
	"io"
	"sync"
	"time"

	"golang.org/x/image/draw"
	"golang.org/x/image/math/f64"
)

// A small file from the sandbox can take much memory and time to decode, so both are bounded.
const (
	maxDecoded     = 256 << 20        // bytes
	maxScalingTime = 30 * time.Second // for all of a call's images together
	scaledBytes    = 1 << 20          // what a scaled image aims at, to leave room for others
)

var (
	scaling      sync.Mutex // only one image is in memory at a time
	errTooCostly = errors.New("it is too large to scale here")
)

// scale returns an image that a model's API takes, in place of one that is too large.
func (o *Output) scale(data []byte) ([]byte, error) {
	config, format, err := image.DecodeConfig(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	if int64(config.Width)*int64(config.Height) > maxDecoded/decodedPixel(data, format, config.ColorModel) {
		return nil, errTooCostly
	}
	scaling.Lock()
	defer scaling.Unlock()
	if o.scalingTime >= maxScalingTime {
		return nil, errTooCostly
	}
	begun := time.Now()
	defer func() { o.scalingTime += time.Since(begun) }()
	source, _, err := image.Decode(&timedReader{bytes.NewReader(data), begun.Add(maxScalingTime - o.scalingTime)})
	if err != nil {
		return nil, err
	}
	small := shrink(source)

	var out bytes.Buffer
	if format == "png" {
		if err := png.Encode(&out, small); err != nil || out.Len() <= scaledBytes {
			return out.Bytes(), err
		}
	}
	opaque := image.NewRGBA(small.Rect)
	draw.Draw(opaque, small.Rect, image.White, image.Point{}, draw.Src)
	draw.Draw(opaque, small.Rect, small, image.Point{}, draw.Over)
	for _, quality := range []int{85, 50} {
		out.Reset()
		if err := jpeg.Encode(&out, opaque, &jpeg.Options{Quality: quality}); err != nil {
			return nil, err
		}
		if out.Len() <= scaledBytes {
			break
		}
	}
	const startMarker = 2
	return bytes.Join([][]byte{out.Bytes()[:startMarker], exif(data), out.Bytes()[startMarker:]}, nil), nil
}

// decodedPixel is the most bytes that decoding takes for each pixel.
func decodedPixel(data []byte, format string, model color.Model) int64 {
	const pngInterlace, jpegProgressive = 28, "\xff\xc2"
	size := int64(4)
	switch model {
	case color.RGBA64Model, color.NRGBA64Model, color.Gray16Model:
		size = 8
	}
	switch {
	case format == "png" && data[pngInterlace] != 0:
		return 2 * size
	case format == "jpeg" && bytes.Contains(data, []byte(jpegProgressive)):
		return 24
	case format == "jpeg" && model != color.YCbCrModel:
		return 8
	}
	return size
}

// shrink keeps the proportions. It uses Transform, since Scale takes a buffer of many times the image's size.
func shrink(source image.Image) *image.RGBA {
	from := source.Bounds()
	longest := max(from.Dx(), from.Dy(), maxImageSide)
	side := func(n int) int { return max(1, (n*maxImageSide+longest/2)/longest) }
	small := image.NewRGBA(image.Rect(0, 0, side(from.Dx()), side(from.Dy())))
	x, y := float64(small.Rect.Dx())/float64(from.Dx()), float64(small.Rect.Dy())/float64(from.Dy())
	draw.BiLinear.Transform(small, f64.Aff3{x, 0, 0, 0, y, 0}, source, from, draw.Src, nil)
	return small
}

// exif returns the segment of a JPEG that says which way is up, or nothing.
func exif(data []byte) []byte {
	const app1, startOfScan = 0xe1, 0xda
	for rest := data[2:]; len(rest) >= 4 && rest[0] == 0xff && rest[1] != startOfScan; {
		size := min(2+int(rest[2])<<8+int(rest[3]), len(rest))
		if rest[1] == app1 && size > 4 && bytes.HasPrefix(rest[4:], []byte("Exif")) {
			return rest[:size]
		}
		rest = rest[size:]
	}
	return nil
}

// timedReader fails after its deadline. It gives little at a time, because a
// few bytes of a progressive JPEG can ask for a pass over the whole image.
type timedReader struct {
	from     io.Reader
	deadline time.Time
}

func (r *timedReader) Read(p []byte) (int, error) {
	if time.Now().After(r.deadline) {
		return 0, errTooCostly
	}
	return r.from.Read(p[:min(len(p), 256)])
}
