# Calls whose frames take one another's place, each from a line of its own. The test steps through them.

def narrow(number) = number

def wide(number) = (a = b = c = d = e = f = number; a + b + c + d + e + f)

def escape(number) = (a = b = c = number; proc { a + b + c })

def round(number)
  wide(number)
  narrow(number)
  [1, 2, 3, 4, 5, wide(number)]
  number.abs2
  escape(number)
  narrow(number)
  escape(number)
  wide(number)
end

GC.disable
3.times { round(1) }
$stdout.syswrite("ready\n")
$stdin.sysread(1)
round(1) while true
