"""Dockerfiles that any builder should make the same image of, and the folder that they are built in."""

import gzip
import lzma

from images import entry, symlink, tar

ARCHIVE = tar(entry("in/", mode=0o750), entry("in/file", b"packed", uid=3, gid=4), symlink("in/link", "file"))
FILES = {
    "a.txt": b"a\n",
    "b.txt": b"b\n",
    "with space.txt": b"space\n",
    "src/main.c": b"main\n",
    "src/lib/util.c": b"util\n",
    "src/lib/util.o": b"object\n",
    "docs/keep.md": b"keep\n",
    "docs/drop.md": b"drop\n",
    ".env": b"secret\n",
    "plain.tar": ARCHIVE,
    "packed.tgz": gzip.compress(ARCHIVE),
    "packed.txz": lzma.compress(ARCHIVE),
    "not-a-tar.gz": gzip.compress(b"text"),
    ".dockerignore": b"# comment\n**/*.o\ndocs\n!docs/keep.md\n/.env\nDockerfile\n",
}
BASE = "FROM localhost/base\n"

DOCKERFILES = {
    "run": BASE
    + 'RUN echo shell > /one\nRUN ["touch", "/two words"]\nRUN rm /bin/vi && mkdir -p /d/e && ln /one /d/same',
    "deletions": BASE + "RUN mkdir -p /d/e && touch /d/e/f /g\nRUN rm -r /d /g && mkdir /d /g && mv /root /moved",
    "copy files": BASE
    + 'COPY a.txt /renamed\nCOPY a.txt b.txt /both/\nCOPY ["with space.txt", "/x y/"]\nCOPY a.txt /etc',
    "copy directories": BASE + "COPY src /app\nCOPY src/lib/ /app/\nCOPY ./src/../src /deep/er/",
    "copy patterns": BASE + "COPY *.txt /texts/\nCOPY src/*/*.c /c/\nCOPY ?.txt [a].txt /one/",
    "dockerignore": BASE + "COPY . /all",
    "chown and chmod": BASE
    + "COPY --chown=app:staff src /named/\nCOPY --chown=12:34 a.txt /n\nCOPY --chown=56 a.txt /m\n"
    "COPY --chmod=4750 b.txt /s",
    "through links": BASE
    + "RUN mkdir /real && ln -s real /via\nCOPY a.txt /via/\nCOPY src /via/src\nCOPY link /followed",
    "add": BASE
    + "ADD plain.tar /p\nADD packed.tgz /g/\nADD packed.txz /x/\nADD not-a-tar.gz a.txt /n/\nCOPY plain.tar /kept",
    "stages": "FROM localhost/base AS first\nRUN echo 1 > /made && chown 7:8 /made\nFROM first AS second\n"
    "RUN echo 2 >> /made\n"
    "FROM localhost/base AS unused\nRUN false\nFROM localhost/base\nCOPY --from=second /made /two\n"
    "COPY --from=0 /made /one",
    "scratch": 'FROM scratch\nCOPY --from=localhost/base /bin/busybox /echo\nENV PATH=/\nENTRYPOINT ["/echo"]\n'
    'CMD ["hi"]',
    "env": BASE + 'ENV A=1 B="two words" C=with\\ space\nENV D legacy  form\nENV A=2 E=$A F=\'$A\' G="\\$A"\n'
    'RUN echo "$A$B$C$D$E$F$G" > /e',
    "expansion": BASE
    + "ENV SET=x EMPTY=\nENV A=${SET:-no} B=${EMPTY:-yes} C=${SET:+yes} D=${NONE:+no} E=${SET}y F=$NONE\n"
    "COPY a.txt /$A/${B}",
    "args": "ARG BASE=localhost/base\nARG GLOBAL=g\nFROM $BASE\nRUN echo [$GLOBAL] > /before\nARG GLOBAL\n"
    "ARG GIVEN=default\n"
    "ARG OWN=own\nENV KEPT=$OWN\nRUN echo $GLOBAL $GIVEN $OWN > /after",
    "workdir": BASE + "WORKDIR /a\nWORKDIR b\nENV D=c\nWORKDIR ../$D\nRUN pwd > here\nCOPY a.txt .\nCOPY b.txt sub/",
    "user": BASE + "RUN mkdir -m 777 /out\nUSER app\nRUN id -u > /out/a\nUSER 5:6\nRUN touch /out/b\nCOPY a.txt /out/\n"
    "USER app:staff",
    "shell": BASE + 'SHELL ["/bin/env", "X=set", "sh", "-c"]\nRUN echo $X > /x',
    "commands": BASE + 'CMD ["lost"]\nCMD echo "$HOME"\nENTRYPOINT ["sh", "-c"]',
    "entrypoint resets": 'FROM localhost/base AS first\nCMD ["inherited"]\nFROM first\nENTRYPOINT exec top',
    "metadata": BASE
    + 'LABEL a=1 "b.c"="two words"\nENV P=90\nLABEL a=$P\nEXPOSE 80 53/udp $P\nVOLUME /tmp /root\nVOLUME ["/etc"]',
    "healthcheck": BASE
    + "HEALTHCHECK --interval=5s --timeout=1m --retries=2 --start-period=1s CMD wget -q localhost || exit 1",
    "continuations": BASE + "run echo one \\\n# a comment\n\n  two \\  \n  three > /f\nenv A=1 \\\n  B=2",
    "escape": "# escape=`\n" + BASE + "RUN echo one `\n  two > /f",
    "mounts": BASE + "RUN --mount=type=bind,source=src,target=/tmp cp /tmp/main.c /copied\n"
    "RUN --mount=type=tmpfs,target=/scratch touch /scratch/dropped /stays",
}
