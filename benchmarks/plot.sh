#!/usr/bin/env bash
# Draws the speed and memory ratios in the tables of speed.sh, which it reads from standard input, as an SVG image.
set -euo pipefail

awk -F' *[|] *' '
  function bar(left, y, ratio, unit, colour) {
    printf "<rect x=\"%d\" y=\"%d\" width=\"%.0f\" height=\"18\" fill=\"%s\"/>\n", left, y, ratio * unit, colour
    printf "<text x=\"%.0f\" y=\"%d\">%.2f×</text>\n", left + ratio * unit + 6, y + 14, ratio
  }
  function axis(left, unit, title) {
    printf "<text x=\"%d\" y=\"22\" font-weight=\"bold\">%s</text>\n", left, title
    printf "<path d=\"M%.0f 32V%d\" stroke=\"#888\" stroke-dasharray=\"3\"/>\n", left + unit, bottom
    printf "<text x=\"%.0f\" y=\"%d\" text-anchor=\"middle\" fill=\"#666\">PyTorch</text>\n", left + unit, bottom + 16
  }
  $5 ~ /×$/ && $8 ~ /×$/ {
    name[++rows] = $2
    speed[rows] = $5 + 0
    memory[rows] = $8 + 0
    if (speed[rows] > fastest) fastest = speed[rows]
  }
  END {
    if (rows == 0) { print "the input holds no table of speed.sh" > "/dev/stderr"; exit 2 }
    bottom = 36 + 28 * rows
    printf "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 800 %d\" font-family=\"sans-serif\" font-size=\"13\">\n", bottom + 26
    print "<rect width=\"100%\" height=\"100%\" fill=\"white\"/>"
    axis(230, 240 / fastest, "Speed: more is better")
    axis(550, 200, "Peak memory: less is better")
    for (row = 1; row <= rows; ++row) {
      y = 12 + 28 * row
      printf "<text x=\"220\" y=\"%d\" text-anchor=\"end\">%s</text>\n", y + 14, name[row]
      bar(230, y, speed[row], 240 / fastest, "#2b6cb0")
      bar(550, y, memory[row], 200, "#2f855a")
    }
    print "</svg>"
  }'
