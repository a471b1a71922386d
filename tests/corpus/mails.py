"""Mails that break the standard in ways that mail programs accept. Each carries one file."""

import base64
import binascii
import quopri

from tests.corpus.packing import zipped

HEAD = b"From: a@example.org\nSubject: hello\nMIME-Version: 1.0\n"
ENVELOPE = b"From a@example.org Mon Jan  4 10:00:00 2027\n"


def part(content, encoding=b" base64", encode=base64.encodebytes):
    return (
        b"Content-Type: application/octet-stream\nContent-Transfer-Encoding:"
        + encoding
        + b"\n\n"
        + encode(content)
    )


def multipart(*parts, head=HEAD, edge=b"B", stated=None):
    body = b"".join(b"--%s\n%s\n" % (edge, each) for each in parts)
    return head + b"Content-Type: multipart/mixed; %s\n\n%s--%s--\n" % (
        stated or b'boundary="%s"' % edge,
        body,
        edge,
    )


def uuencoded(content):
    lines = (binascii.b2a_uu(content[at : at + 45]) for at in range(0, len(content), 45))
    return b"begin 644 a.dll\n" + b"".join(lines) + b"`\nend\n"


def odd_mails(content):
    def with_lines(change):
        return multipart(part(content, encode=lambda each: change(base64.encodebytes(each))))

    attached, words = part(content), b"Content-Type: text/plain\n\nwords"
    plain = multipart(words, attached)
    padded_lines = b"\n".join(base64.b64encode(content[at : at + 50]) for at in range(0, len(content), 50))
    deep = attached
    for level in range(300):
        deep = multipart(deep, head=b"", edge=b"%d" % level)
    return {
        "plain": plain,
        "one part": HEAD + attached,
        "CRLF": plain.replace(b"\n", b"\r\n"),
        "CR": plain.replace(b"\n", b"\r"),
        "a space after the encoding": multipart(part(content, b" base64 ")),
        "a folded encoding": multipart(part(content, b"\n base64")),
        "a quoted encoding": multipart(part(content, b' "BASE64" (really)')),
        "two encodings": multipart(part(content, b" 7bit\nContent-Transfer-Encoding: base64")),
        "a space before a colon": plain.replace(b"Subject:", b"Subject :").replace(
            b"Encoding:", b"Encoding :"
        ),
        "an unindented wrap": plain.replace(b"hello", b"hello,\nand more"),
        "an unindented boundary": plain.replace(b"; boundary", b";\nboundary"),
        "a byte-order mark": b"\xef\xbb\xbf" + plain,
        "a blank first line": b"\n" + plain,
        "long headers": b"X-Padding: a\n" * 4000 + plain,
        "no blank line": plain.replace(b"base64\n\n", b"base64\n"),
        "no closing boundary": plain.removesuffix(b"--B--\n"),
        "no stated boundary": multipart(words, attached, stated=b"charset=a"),
        "a bare boundary": multipart(attached, stated=b"BOUNDARY = B (comment)"),
        "a boundary in pieces": multipart(attached, edge=b"AB", stated=b"boundary*1=B; boundary*0*=''%41"),
        "two boundaries": multipart(attached, stated=b"boundary=A; boundary=B"),
        "a boundary that starts another": multipart(multipart(attached, head=b"", edge=b"B1")),
        "a part after the last": multipart(words) + b"--B\n" + attached,
        "300 levels": HEAD + deep,
        "rubbish in base64": with_lines(lambda text: text.replace(b"\n", b" !\n--\n\n")),
        "no padding": with_lines(lambda text: text.replace(b"=", b"")),
        "one long line": with_lines(lambda text: text.replace(b"\n", b"")),
        "padded lines": with_lines(lambda _: padded_lines),
        "quoted-printable": multipart(
            part(content, b" quoted-printable", lambda each: binascii.b2a_qp(each, istext=False))
        ),
        "binary": multipart(part(content, b" binary", bytes)),
        "the second of an mbox": ENVELOPE + multipart(words) + b"\n" + ENVELOPE + plain,
        "after a plain one in an mbox": ENVELOPE + HEAD + part(b"words") + b"\n" + ENVELOPE + plain,
        "a uuencoded body": HEAD + b"\nSee:\n" + uuencoded(content),
        "a uuencoded part": multipart(part(content, b" x-uuencode", uuencoded)),
        "uuencoded alone": uuencoded(content),
        "forwarded": multipart(b"Content-Type: message/rfc822\n\n" + plain, edge=b"C"),
        "forwarded as a file": multipart(part(plain), edge=b"C"),
        "forwarded as text": multipart(part(plain, b" quoted-printable", quopri.encodestring), edge=b"C"),
        "a bounce": HEAD + b"\nIt could not be delivered:\n\n" + plain,
        "zipped": zipped({"a.eml": plain}),
    }
