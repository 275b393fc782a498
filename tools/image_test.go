package tools

import (
	"bytes"
	endian "encoding/binary"
	"hash/crc32"
	"image"
	"image/color"
	"image/jpeg"
	"image/png"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func encodePNG(t *testing.T, m image.Image) []byte {
	var out bytes.Buffer
	if err := (&png.Encoder{CompressionLevel: png.BestSpeed}).Encode(&out, m); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func TestALargeImageIsScaled(t *testing.T) {
	lined := image.NewGray(image.Rect(0, 0, 8000, 40))
	for y := range 40 {
		lined.SetGray(4003, y, color.Gray{255})
	}
	var out Output
	if got := out.attach(encodePNG(t, lined)); got != "(image 1: image/png, 2000x10, reduced from 8000x40)" {
		t.Fatal(got)
	}
	small, err := png.Decode(bytes.NewReader(out.Images[0].Data))
	if err != nil {
		t.Fatal(err)
	}
	if line, _, _, alpha := small.At(1000, 5).RGBA(); line < 0x1000 || alpha != 0xffff {
		t.Errorf("a line of one pixel became %v", small.At(1000, 5))
	}

	fits := encodePNG(t, image.NewGray(image.Rect(0, 0, 2, 2000)))
	out.attach(fits)
	if !bytes.Equal(out.Images[1].Data, fits) {
		t.Error("an image that fits was changed")
	}

	noise := image.NewNRGBA(image.Rect(0, 0, 900, 900))
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise.Pix)
	if got := out.attach(encodePNG(t, noise)); got != "(image 3: image/jpeg, 900x900, reduced from 900x900)" {
		t.Error(got)
	}
}

func TestAScaledPhotoKeepsItsOrientation(t *testing.T) {
	var photo bytes.Buffer
	if err := jpeg.Encode(&photo, image.NewGray(image.Rect(0, 0, 30, 3000)), nil); err != nil {
		t.Fatal(err)
	}
	segment := []byte("\xff\xe1\x00\x0aExif\x00\x00II")
	var out Output
	got := out.attach(slices.Insert(photo.Bytes(), 2, segment...))
	if got != "(image 1: image/jpeg, 20x2000, reduced from 30x3000)" || !bytes.Contains(out.Images[0].Data, segment) {
		t.Error(got)
	}
}

func TestAnImageThatCannotBeScaledIsLeftOut(t *testing.T) {
	wide := encodePNG(t, image.NewGray(image.Rect(0, 0, 3000, 1)))
	const header, height, checksum = 12, 20, 29
	huge := slices.Clone(wide)
	endian.BigEndian.PutUint32(huge[height:], 30000)
	endian.BigEndian.PutUint32(huge[checksum:], crc32.ChecksumIEEE(huge[header:checksum]))
	for _, c := range []struct {
		out  Output
		data []byte
		want string
	}{
		{Output{}, huge, "3000x30000; it is too large to scale here"},
		{Output{}, wide[:len(wide)-20], "cannot be decoded"},
		{Output{scalingTime: 2 * maxScalingTime}, wide, "so scale it to 2000 pixels"},
	} {
		if got := c.out.attach(c.data); !strings.Contains(got, c.want) || len(c.out.Images) > 0 {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
