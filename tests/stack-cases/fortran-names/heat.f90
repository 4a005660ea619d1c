module heat
  implicit none
  integer, volatile :: cell
contains
  subroutine sweep()
    integer :: step
    do step = 1, 500000
      cell = step
    end do
  end subroutine

  subroutine diffuse(seconds)
    real, intent(in) :: seconds
    real :: now
    now = 0
    do while (now < seconds)
      call sweep()
      call cpu_time(now)
    end do
  end subroutine
end module
