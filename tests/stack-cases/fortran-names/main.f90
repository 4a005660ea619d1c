program plate
  use heat
  call diffuse(0.3)
end program
