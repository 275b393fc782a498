package hostfs

import (
	"bytes"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/sable/sable/internal/workspace/policy"
)

// format is a kind of file that programs cannot do without, and that no package ships as it is: the machine generates it, or
// its owner hardens it.
type format struct {
	// names are patterns for a file's name. within, if not empty, are the folders of /etc beneath which it lies.
	names, within []string
	// public returns what may be shown, or nil. exact says that nothing of note was left out.
	public func(content []byte) (shown []byte, exact bool)
}

var formats = []format{
	{names: []string{"ld.so.cache"}, public: startingWith("glibc-ld.so.cache", "ld.so-1.7.0")},
	{names: []string{"localtime"}, public: startingWith("TZif")},
	{names: []string{"timezone", "papersize"}, public: linesLike(`[A-Za-z][\w/+-]*`)},
	{names: []string{"shells", "ld-musl-*.path"}, public: linesLike(`/[\w/.:+-]*`)},
	{names: []string{"os-release"}, public: linesLike(`(?:ID|ID_LIKE|NAME|PRETTY_NAME|VERSION|VERSION_ID|VERSION_CODENAME|UBUNTU_CODENAME|PLATFORM_ID)=.*`)},
	{names: []string{"java.security"}, public: linesLike(`(?:` + javaSettings + `)\s*=.*`)},
	{names: []string{"openssl.cnf"}, public: linesLike(`\[[\w ]+\]|\.include[ =]+/[\w/.-]+|(?:` + opensslSettings + `)\s*=[^$]*`)},
	{names: []string{"cacerts", "java-cacerts*"}, within: trustFolders, public: javaTrustStore},
	{names: []string{"*.pem", "*.crt", "*.[0-9]"}, within: trustFolders, public: certificates},
}

var trustFolders = []string{"/etc/ssl/", "/etc/pki/tls/", "/etc/pki/java/", "/etc/pki/ca-trust/", "/etc/ca-certificates/"}

// The settings that choose algorithms and providers, and those that `openssl req` needs.
const (
	javaSettings = `(?:security|fips)\.provider\.\d+|securerandom\.(?:source|strongAlgorithms|drbg\.config)|login\.configuration\.provider|` +
		`policy\.(?:provider|url\.\d+|expandProperties|allowSystemProperty|ignoreIdentityScope)|(?:fips\.)?keystore\.type(?:\.compat)?|` +
		`package\.(?:access|definition)|security\.(?:overridePropertiesFile|useSystemPropertiesFile)|ssl\.\w+Factory\.algorithm|` +
		`networkaddress\.cache\.[a-z.]*ttl|krb5\.kdc\.bad\.policy|sun\.security\.krb5\.\w+Referrals|crypto\.policy|jceks\.key\.serialFilter|` +
		`(?:jdk|http)\.[\w.]*(?:Algorithms|Curves|Mechanisms|Policy|Policies|keyLimits|alpnCharset|permissionsUseCanonicalPath)`
	opensslSettings = `openssl_conf|providers|default|base|legacy|activate|ssl_conf|system_default|alg_section|` +
		`M(?:in|ax)Protocol|CipherString|Ciphersuites|Groups|Curves|SignatureAlgorithms|Options|` +
		`default_(?:bits|md|days|keyfile)|distinguished_name|x509_extensions|string_mask|basicConstraints|keyUsage|(?:subject|authority)KeyIdentifier|` +
		`(?:0\.)?(?:country|stateOrProvince|locality|organization|organizationalUnit|common)Name(?:_default|_min|_max)?|emailAddress(?:_max)?`
)

func formatOf(name string) *format {
	for i, f := range formats {
		if (f.within == nil || slices.ContainsFunc(f.within, func(dir string) bool { return strings.HasPrefix(name, dir) })) && matchesAny(f.names, path.Base(name)) {
			return &formats[i]
		}
	}
	return nil
}

func startingWith(marks ...string) func([]byte) ([]byte, bool) {
	return func(content []byte) ([]byte, bool) {
		if slices.ContainsFunc(marks, func(mark string) bool { return bytes.HasPrefix(content, []byte(mark)) }) {
			return content, true
		}
		return nil, false
	}
}

// linesLike keeps the lines that match a pattern, without comments. A backslash joins a line to the next.
func linesLike(pattern string) func([]byte) ([]byte, bool) {
	known := policy.Lazily(`^(?:` + pattern + `)$`)
	return func(content []byte) ([]byte, bool) { return keepLines(content, known()) }
}

func keepLines(content []byte, known *regexp.Regexp) (shown []byte, exact bool) {
	exact = !hasPrivateKey(content)
	var joined []byte
	for line := range bytes.Lines(content) {
		line, comment, _ := bytes.Cut(line, []byte("#"))
		exact = exact && !lineSuggestsCredential(bytes.TrimSpace(comment))
		line, goesOn := bytes.CutSuffix(bytes.TrimSpace(line), []byte(`\`))
		if joined = append(joined, line...); goesOn || len(joined) == 0 {
			continue
		}
		if known.Match(joined) && !lineSuggestsCredential(joined) {
			shown = append(append(shown, joined...), '\n')
		} else {
			exact = false
		}
		joined = joined[:0]
	}
	return shown, exact && len(joined) == 0
}

// certificates keeps the certificates of a PEM file, and nothing of one that also has a key.
func certificates(content []byte) (shown []byte, exact bool) {
	if hasPrivateKey(content) {
		return nil, false
	}
	exact = true
	var block []byte
	for line := range bytes.Lines(content) {
		switch text := string(bytes.TrimSpace(line)); {
		case text == "-----BEGIN CERTIFICATE-----" || text == "-----BEGIN TRUSTED CERTIFICATE-----":
			exact, block = exact && block == nil, slices.Clone(line)
		case block != nil && (text == "-----END CERTIFICATE-----" || text == "-----END TRUSTED CERTIFICATE-----"):
			shown, block = append(append(shown, block...), text+"\n"...), nil
		case block != nil:
			block = append(block, line...)
		case text != "":
			exact = exact && text[0] == '#' && !lineSuggestsCredential(line)
		}
	}
	return shown, exact && block == nil
}

// keyMarks are the object identifiers that come with a key in a Java key store: JKS's protection, and PKCS #12's three bags.
var keyMarks = []string{
	"\x2b\x06\x01\x04\x01\x2a\x02\x11\x01\x01",
	"\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x01", "\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x02", "\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x05",
}

// javaTrustStore keeps a JKS or PKCS #12 store that has only certificates.
func javaTrustStore(content []byte) ([]byte, bool) {
	if slices.ContainsFunc(keyMarks, func(mark string) bool { return bytes.Contains(content, []byte(mark)) }) {
		return nil, false
	}
	return startingWith("\xfe\xed\xfe\xed", "\x30\x82", "\x30\x83")(content)
}
