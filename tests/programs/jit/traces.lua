-- Runs one kind of work, named by the first argument, for as many seconds of CPU time as the second says.
local ffi = require("ffi")
ffi.cdef("void qsort(void *, size_t, size_t, int (*)(const int *, const int *));")

local function loop(count)
  local sum = 0
  for i = 1, count do sum = (sum * 31 + i) % 1000003 end
  return sum
end

local work = {}

function work.loop() loop(1e5) end

-- More values are live than there are registers, so its traces have spill slots. They also call C and allocate.
local names = {}
for i = 1, 50 do names[i] = "v" .. i end
local list, steps = table.concat(names, ","), {}
for i, name in ipairs(names) do steps[i] = ("%s = (%s + %s + i) %% 1009"):format(name, name, names[i % 50 + 1]) end
work.spills = loadstring(([[
  local %s = %s
  for i = 1, 5000 do
    %s
    if i %% 3 == 0 then kept = { tostring(v1), math.sin(v2) } end
  end
]]):format(list, ("1,"):rep(49) .. "1", table.concat(steps, "\n")))

-- Closures cannot be compiled, so its traces are left all the time.
function work.exits()
  for i = 1, 2000 do
    local sum = loop(20)
    kept = function() return sum + i end
  end
end

function work.interpreted() loop(1e5) for i = 1, 1e4 do kept = math.floor(i / 3) end end

function work.coroutine() coroutine.wrap(work.spills)() end

-- The comparisons run in a second C frame, which qsort calls.
local compare = ffi.cast("int (*)(const int *, const int *)", function(a, b)
  loop(2e4)
  return a[0] - b[0]
end)
function work.callback() ffi.C.qsort(ffi.new("int[4]", 4, 2, 3, 1), 4, 4, compare) end
jit.off(work.callback)

if arg[1] == "interpreted" then jit.off() end
print("ready")
io.stdout:flush()
while os.clock() < tonumber(arg[2]) do work[arg[1]]() end
